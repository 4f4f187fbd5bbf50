/* Reading rows that stay on disk. They are read, not mapped, so that each costs only its own
 * blocks, and each block is checked before anything is made of it. */

#define _GNU_SOURCE
#include "search.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#ifndef __APPLE__
#include <sys/syscall.h>
#include <sys/uio.h>
#endif

enum {
    /* Linux fetches no more than this for one announcement. */
    MAX_SPAN = 128 << 10,
    /* A pass reads through the rows that it does not want, unless they are this many to one. */
    MAX_SKIPPED = 8,
    /* Linux's RWF_DONTCACHE, and the size of its largest pages in the cache. */
    UNCACHED = 0x80,
    LARGE_PAGE = 2 << 20,
    /* A row on disk takes about as long as this many products for each of its bytes. */
    WORK_PER_BYTE = 64,
};

#ifdef __x86_64__
#define WITH_CRC
#define CRC_OF_WORD _mm_crc32_u64
#define CRC_OF_BYTE _mm_crc32_u8
#else
#define WITH_CRC __attribute__((target("crc")))
#define CRC_OF_WORD __builtin_arm_crc32cd
#define CRC_OF_BYTE __builtin_arm_crc32cb
#endif

/* Returns the CRC-32C of the block that these bytes begin with. */
static WITH_CRC uint32_t sum_of_block(const uint8_t *bytes, int64_t left) {
    const uint8_t *end = bytes + MIN(left, DISK_BLOCK);
    uint64_t sum = UINT32_MAX, word;
    for (; end - bytes >= 8; bytes += 8) memcpy(&word, bytes, 8), sum = CRC_OF_WORD(sum, word);
    for (; bytes < end; bytes++) sum = CRC_OF_BYTE((uint32_t)sum, *bytes);
    return ~(uint32_t)sum;
}

void sum_blocks(const uint8_t *bytes, int64_t size, uint32_t *sums) {
    for (int64_t at = 0; at < size; at += DISK_BLOCK) *sums++ = sum_of_block(bytes + at, size - at);
}

/* Has the disk begin on these bytes, and does not wait for them. */
static void announce(const OnDisk *file, int64_t from, int64_t size) {
#ifdef __APPLE__
    fcntl(file->descriptor, F_RDADVISE, &(struct radvisory){from, (int)size});
#else
    posix_fadvise(file->descriptor, from, size, POSIX_FADV_WILLNEED);
#endif
}

/* Reads without adding to the page cache, where the bytes would push out the codes. */
static ssize_t read_once(int descriptor, void *to, size_t size, off_t from) {
#ifdef __APPLE__
    return pread(descriptor, to, size, from);
#else
    ssize_t got = syscall(SYS_preadv2, descriptor, &(struct iovec){to, size}, 1, from, 0, UNCACHED);
    if (got >= 0) return got;
    /* Before Linux 6.14, and on some file systems, pages can only be dropped afterwards. */
    int64_t page = from / LARGE_PAGE * LARGE_PAGE;
    if ((got = pread(descriptor, to, size, from)) > 0)
        posix_fadvise(descriptor, page, from + got - page, POSIX_FADV_DONTNEED);
    return got;
#endif
}

int32_t read_blocks(const OnDisk *file, int64_t from, int64_t size, bool in_passing, uint8_t *to) {
    for (int64_t done = 0; done < size;) {
        size_t wanted = (size_t)MIN(size - done, LARGE_PAGE);
        ssize_t got = (in_passing ? read_once : pread)(file->descriptor, to + done, wanted,
                                                       from + done);
        if (!got) return FILE_DAMAGED;
        if (got < 0 && errno != EINTR) return errno;
        done += MAX(got, 0);
    }
    for (int64_t at = 0; file->sums && at < size; at += DISK_BLOCK)
        if (sum_of_block(to + at, size - at) != file->sums[(from + at) / DISK_BLOCK])
            return FILE_DAMAGED;
    return 0;
}

/* The whole blocks that hold some of the rows that are asked for, up to the `next`. */
typedef struct {
    int64_t from, end;
    int32_t next;
} Span;

static int64_t offset_of(const OnDisk *file, int32_t row) {
    return file->start + (int64_t)row * file->row_bytes;
}

static Span span_of(const OnDisk *file, Rows rows, int32_t at) {
    int64_t from = offset_of(file, rows.rows[at]), end = from + file->row_bytes + DISK_BLOCK - 1;
    return (Span){from - from % DISK_BLOCK, MIN(end - end % DISK_BLOCK, file->size), at + 1};
}

/* Joins the rows from `first` on, while each lies just after the last or `gap` bytes further. */
static Span joined_span(const OnDisk *file, Rows rows, int32_t first, int64_t gap) {
    Span span = span_of(file, rows, first);
    while (span.next < rows.count) {
        Span own = span_of(file, rows, span.next);
        if (own.from < span.from || own.from > span.end + gap) break;
        if (own.end - span.from > MAX_SPAN) break;
        span.end = MAX(span.end, own.end), span.next++;
    }
    return span;
}

void announce_rows(const OnDisk *file, Rows rows) {
    for (Span span = {0}; span.next < rows.count;) {
        span = joined_span(file, rows, span.next, 0);
        announce(file, span.from, span.end - span.from);
    }
}

int32_t read_rows(const OnDisk *file, Rows rows, bool in_passing, uint8_t *to) {
    if (!rows.count) return 0;
    /* The system reads ahead of a pass by itself. Other rows are all asked for at once. */
    in_passing &= rows.rows[rows.count - 1] - rows.rows[0] < (int64_t)rows.count * MAX_SKIPPED;
    if (!in_passing) announce_rows(file, rows);
    uint8_t *blocks = malloc((size_t)MAX(MAX_SPAN, file->row_bytes + 2 * DISK_BLOCK));
    int32_t error = blocks ? 0 : ENOMEM;
    for (int32_t at = 0; at < rows.count && !error;) {
        Span span = joined_span(file, rows, at, in_passing ? MAX_SPAN : 0);
        error = read_blocks(file, span.from, span.end - span.from, in_passing, blocks);
        for (; at < span.next && !error; at++, to += file->row_bytes)
            memcpy(to, blocks + (offset_of(file, rows.rows[at]) - span.from), file->row_bytes);
    }
    free(blocks);
    return error;
}

const void *rows_from_disk(Search *s, const OnDisk *file, Rows rows) {
    Host *host = s->query->host;
    int64_t size = (int64_t)rows.count * file->row_bytes;
    uint8_t *values = ALLOCATE(s, uint8_t, size);
    host->work_begins(host);
    int32_t error = read_rows(file, rows, s->is_passing_through, values);
    if (error) host->cannot_read(host, file, error), end_search(s, INTERRUPTED);
    count_work(s, size * WORK_PER_BYTE);
    return values;
}

AtHand vectors_from_disk(Search *s, const Vectors *stored, Rows rows) {
    Vectors *vectors = ALLOCATE(s, Vectors, 1);
    double *norms = ALLOCATE(s, double, rows.count);
    int32_t *numbers = ALLOCATE(s, int32_t, rows.count);
    for (int32_t i = 0; i < rows.count; i++) norms[i] = stored->norms[rows.rows[i]], numbers[i] = i;
    *vectors = (Vectors){rows_from_disk(s, stored->on_disk, rows), norms, NULL, stored->centre,
                         rows.count, stored->dim, stored->as_given};
    return (AtHand){vectors, {numbers, rows.count}};
}
