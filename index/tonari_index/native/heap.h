/* The best `capacity` entries so far, as a heap with the worst on top. It is included once for each
 * kind of ENTRY, and names that heap's type HEAP. */

typedef struct {
    ENTRY *heap;
    int32_t size;
    int32_t capacity;
} HEAP;

OVERLOADED void replace_worst(ENTRY *heap, int32_t size, ENTRY e) {
    int64_t at = 0;
    for (int64_t child = 1; child < size; child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= e) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = e;
}

OVERLOADED void offer(HEAP *best, ENTRY e) {
    if (best->size < best->capacity) {
        int32_t at = best->size++;
        for (; at && best->heap[(at - 1) / 2] > e; at = (at - 1) / 2)
            best->heap[at] = best->heap[(at - 1) / 2];
        best->heap[at] = e;
    } else if (e > best->heap[0]) {
        replace_worst(best->heap, best->size, e);
    }
}

#undef ENTRY
#undef HEAP
