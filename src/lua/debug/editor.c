/*
 * tidewheel.core.editor: libedit on the terminal, one key at a time, so that the loop runs between
 * keys.
 */
#include "lua/runtime/host.h"

#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum { HISTORY_SIZE = 1000, END_OF_INPUT = 4 };

static EditLine *editor;
static History *past;
static HistEvent event;
static char prompt[128];
static bool editing, wants_completion;

static char *get_prompt(EditLine *line)
{
    (void)line;
    return prompt;
}

static unsigned char on_tab(EditLine *line, int key)
{
    (void)line, (void)key;
    wants_completion = true;
    return CC_NORM;
}

static bool open_editor(void)
{
    setlocale(LC_CTYPE, "");
    past = history_init();
    editor = past ? el_init("tidewheel", stdin, stdout, stderr) : NULL;
    if (!editor)
        return false;
    history(past, &event, H_SETSIZE, HISTORY_SIZE);
    history(past, &event, H_SETUNIQUE, 1);
    el_set(editor, EL_HIST, history, past);
    el_set(editor, EL_PROMPT, get_prompt);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_ADDFN, "complete", "Complete the word", on_tab);
    el_set(editor, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(editor, EL_BIND, "\033[3~", "ed-delete-next-char", NULL);
    el_source(editor, NULL);
    el_set(editor, EL_BIND, "^I", "complete", NULL);
    return true;
}

/* editor.finish(): gives the terminal back as it was */
static int l_finish(lua_State *L)
{
    (void)L;
    if (editing)
        el_set(editor, EL_UNBUFFERED, 0);
    editing = false;
    return 0;
}

/* editor.begin(prompt) */
static int l_begin(lua_State *L)
{
    snprintf(prompt, sizeof prompt, "%s", tw_check_text(L, 1));
    l_finish(L);
    el_resize(editor);
    el_set(editor, EL_UNBUFFERED, 1);
    editing = true;
    return 0;
}

static int l_push_outcome(lua_State *L, const char *kind, const char *start, const char *end)
{
    lua_pushstring(L, kind);
    lua_pushlstring(L, start, (size_t)(end - start));
    return 2;
}

/* editor.key() -> "line", text | "complete", the text before the cursor | "end" | nothing */
static int l_key(lua_State *L)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    if (!editing || poll(&input, 1, 0) <= 0)
        return 0;
    if (input.revents & (POLLHUP | POLLERR | POLLNVAL))
        return l_push_outcome(L, "end", prompt, prompt);
    int count;
    wants_completion = false;
    el_gets(editor, &count);
    fflush(stdout);
    const LineInfo *line = el_line(editor);
    int last = line->lastchar > line->buffer ? line->lastchar[-1] : 0;
    if (last == '\n' || last == END_OF_INPUT)
        return l_push_outcome(L, last == '\n' ? "line" : "end", line->buffer, line->lastchar - 1);
    return wants_completion ? l_push_outcome(L, "complete", line->buffer, line->cursor) : 0;
}

/* editor.type(text): as if from the keyboard. Only printable ASCII is taken. */
static int l_type(lua_State *L)
{
    int count;
    for (const char *next = tw_check_text(L, 1); editing && *next >= ' ' && *next <= '~'; next++) {
        el_push(editor, (char[]){*next, '\0'});
        el_gets(editor, &count);
    }
    fflush(stdout);
    return 0;
}

/* editor.redraw(prompt): shows that and the line afresh, where the cursor is */
static int l_redraw(lua_State *L)
{
    snprintf(prompt, sizeof prompt, "%s", tw_check_text(L, 1));
    if (editing) {
        el_resize(editor);
        el_set(editor, EL_REFRESH);
    }
    return 0;
}

/* editor.remember(line) */
static int l_remember(lua_State *L)
{
    history(past, &event, H_ENTER, tw_check_text(L, 1));
    return 0;
}

/* editor.load(path) and editor.save(path): the history. The file is for its owner alone. */
static int l_load(lua_State *L)
{
    history(past, &event, H_LOAD, tw_check_text(L, 1));
    return 0;
}

static int l_save(lua_State *L)
{
    history(past, &event, H_SAVE, tw_check_text(L, 1));
    return 0;
}

TW_EXPORT int luaopen_tidewheel_core_editor(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"begin", l_begin}, {"finish", l_finish}, {"key", l_key},
        {"type", l_type},   {"redraw", l_redraw}, {"remember", l_remember},
        {"load", l_load},   {"save", l_save},     {NULL, NULL},
    };
    tw_host_claim(L);
    if (!editor && !open_editor())
        return luaL_error(L, "cannot start libedit");
    luaL_newlib(L, functions);
    return 1;
}
