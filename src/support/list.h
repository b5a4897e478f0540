/* Intrusive lists. Nothing here allocates, so nothing here can fail. */
#ifndef TW_SUPPORT_LIST_H
#define TW_SUPPORT_LIST_H

#include <stdbool.h>
#include <stddef.h>

#define TW_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* A zeroed link is in no list. A list's head is a link that starts out pointing at itself. */
typedef struct tw_link {
    struct tw_link *prev, *next;
} tw_link;

#define TW_LIST(head)    \
    {                    \
        &(head), &(head) \
    }
#define tw_list_each(link, head) \
    for (tw_link * (link) = (head)->next; (link) != (head); (link) = (link)->next)

static inline void tw_list_init(tw_link *head)
{
    head->prev = head->next = head;
}

static inline bool tw_list_empty(const tw_link *head)
{
    return head->next == head;
}

static inline bool tw_linked(const tw_link *link)
{
    return link->next != NULL;
}

static inline void tw_list_append(tw_link *head, tw_link *link)
{
    link->prev = head->prev;
    link->next = head;
    head->prev->next = link;
    head->prev = link;
}

/* Harmless on a link that is in no list. */
static inline void tw_unlink(tw_link *link)
{
    if (!tw_linked(link))
        return;
    link->prev->next = link->next;
    link->next->prev = link->prev;
    link->prev = link->next = NULL;
}

/* Unlinks and returns the first link, or NULL. */
static inline tw_link *tw_list_shift(tw_link *head)
{
    if (tw_list_empty(head))
        return NULL;
    tw_link *first = head->next;
    head->next = first->next;
    first->next->prev = head;
    first->prev = first->next = NULL;
    return first;
}

/* Moves all of `from` to the end of `to`. */
static inline void tw_list_splice(tw_link *to, tw_link *from)
{
    if (tw_list_empty(from))
        return;
    from->next->prev = to->prev;
    from->prev->next = to;
    to->prev->next = from->next;
    to->prev = from->prev;
    tw_list_init(from);
}

/* A list whose head is one word and not two, since each connection has several. Zeroed is empty. */
typedef struct tw_thin_list {
    tw_link *first;
} tw_thin_list;

static inline void tw_thin_list_append(tw_thin_list *list, tw_link *link)
{
    if (list->first)
        tw_list_append(list->first, link);
    else
        tw_list_init(list->first = link);
}

static inline tw_link *tw_thin_list_next(const tw_thin_list *list, const tw_link *link)
{
    return link->next == list->first ? NULL : link->next;
}

static inline void tw_thin_list_remove(tw_thin_list *list, tw_link *link)
{
    if (list->first == link)
        list->first = tw_thin_list_next(list, link);
    tw_unlink(link);
}

#endif
