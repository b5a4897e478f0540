/*
 * Which system this is. Only the files of this folder ask.
 *
 * TW_LINUX guards each use of something that Linux alone has. A build with TW_PORTABLE turns it
 * off, so that the specs can run, on Linux, the code that other systems get instead.
 */
#ifndef TW_PLATFORM_FEATURES_H
#define TW_PLATFORM_FEATURES_H

#if defined __linux__ && !defined TW_PORTABLE
#define TW_LINUX 1
#else
#define TW_LINUX 0
#endif

/*
 * Linux can have kqueue too, from libkqueue, and CMake then defines TW_HAVE_KQUEUE. But one of its
 * queues never becomes readable, so it cannot be watched like any other descriptor.
 */
#if defined __APPLE__ || defined __FreeBSD__
#define TW_HAVE_KQUEUE 1
#define TW_KQUEUES_NEST 1
#elif defined __linux__
#define TW_KQUEUES_NEST 0
#else
#error "Tidewheel knows Linux, macOS and FreeBSD: see docs/platforms.md"
#endif

#endif
