/* Session ticket keys that several processes share. Without them, each context has its own. */
#ifndef TW_TLS_TICKETS_H
#define TW_TLS_TICKETS_H

#include <openssl/ssl.h>

/* With a new key every hour, three cover the two hours for which OpenSSL honours a ticket. */
enum { TW_TICKET_KEYS = 3 };

typedef struct tw_ticket_key {
    unsigned char name[16], cipher[32], mac[32];
} tw_ticket_key;

/* The first key seals new tickets, and any opens one. `count` is from 1 to TW_TICKET_KEYS. */
void tw_tickets_use(const tw_ticket_key *replacements, size_t count);

/* Sets up a new server context's tickets, with the shared keys if there are any by now. */
void tw_tickets_attach(SSL_CTX *context);

#endif
