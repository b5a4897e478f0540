/* The header of HAProxy's PROXY protocol, versions 1 and 2. */
#ifndef TW_WIRE_PROXY_HEADER_H
#define TW_WIRE_PROXY_HEADER_H

#include "stream/socket.h"
#include "support/slice.h"

/*
 * Returns the length of the header that `in` begins with, 0 if that needs more bytes, or -EPROTO.
 * `client` is changed only by a whole header, and not by one for the proxy's own connection.
 */
int tw_proxy_scan(tw_slice in, tw_peer *client);

#endif
