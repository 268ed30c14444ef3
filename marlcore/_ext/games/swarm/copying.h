/* Writes the agents' observations, each of which is a short head and then a copy of the state.
 *
 * They are most of a step's memory traffic. An ordinary store first reads its cache line from
 * memory. A batch that is too large for the cache is written with streaming stores, which do not.
 */
#ifndef SWARM_COPYING_H
#define SWARM_COPYING_H

#include <stdint.h>

#include "marlcore_cpu.h"

enum { LINE_BYTES = 64, LINE_FLOATS = LINE_BYTES / sizeof(float) };

/* Appends floats to an array, a whole cache line at a time. */
typedef struct {
    float *next;   /* The pending floats belong here. */
    int pending;   /* This many floats wait in `line`. */
    int line_room; /* This many fit from `next` to the end of its cache line. */
    float line[2 * LINE_FLOATS];
} Stream;

/* Call this only if `mc_use_avx2` allows it. The target is aligned to a line. */
static MC_AVX2 void stream_lines(float *target, const float *source, int lines) {
#if MC_X86
    for (int i = 0; i < lines * LINE_FLOATS; i += LINE_FLOATS) {
        _mm256_stream_ps(target + i, _mm256_loadu_ps(source + i));
        _mm256_stream_ps(target + i + 8, _mm256_loadu_ps(source + i + 8));
    }
#else
    memcpy(target, source, lines * LINE_BYTES);
#endif
}

MC_INLINE void open_stream(Stream *stream, float *target) {
    stream->next = target;
    stream->pending = 0;
    stream->line_room = LINE_FLOATS - (uintptr_t)target % LINE_BYTES / sizeof(float);
}

/* The source must be readable for LINE_FLOATS beyond its `count`. */
static void append(Stream *stream, const float *source, int count) {
    int missing = stream->line_room - stream->pending;
    memcpy(stream->line + stream->pending, source, LINE_BYTES);
    if (count < missing) {
        stream->pending += count;
        return;
    }
    if (stream->line_room == LINE_FLOATS) stream_lines(stream->next, stream->line, 1);
    else memcpy(stream->next, stream->line, stream->line_room * sizeof(float));
    float *next = stream->next + stream->line_room;
    source += missing;
    unsigned left = count - missing, lines = left / LINE_FLOATS;
    stream_lines(next, source, lines);
    memcpy(stream->line, source + lines * LINE_FLOATS, LINE_BYTES);
    stream->next = next + lines * LINE_FLOATS;
    stream->pending = left % LINE_FLOATS;
    stream->line_room = LINE_FLOATS;
}

static void append_zeros(Stream *stream, int count) {
    enum { CHUNK = 256 };
    static const float ZEROS[CHUNK + LINE_FLOATS] = {0};
    for (; count > 0; count -= CHUNK) append(stream, ZEROS, count < CHUNK ? count : CHUNK);
}

MC_INLINE void close_stream(Stream *stream) {
    if (stream->pending) memcpy(stream->next, stream->line, stream->pending * sizeof(float));
}

MC_INLINE void stream_zeros(float *target, int count) {
    Stream stream;
    open_stream(&stream, target);
    append_zeros(&stream, count);
    close_stream(&stream);
}

/* Orders the streaming stores before whatever tells another thread that the rows are ready. */
MC_INLINE void finish_streams(void) {
#if MC_X86
    _mm_sfence();
#endif
}

#endif
