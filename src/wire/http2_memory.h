/* The allocator that nghttp2's sessions use. */
#ifndef TW_HTTP2_MEMORY_H
#define TW_HTTP2_MEMORY_H

#include <nghttp2/nghttp2.h>

extern nghttp2_mem tw_h2_memory;

#endif
