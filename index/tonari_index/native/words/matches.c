/* The best matches, without reading most postings. The words take turns, rarest first: each one's
 * documents are looked up in the later words' lists, for as long as they could still score enough.
 * The commonest words never get a turn, and a block that cannot score enough is not read. */

#include "scoring.h"

/* The first candidates are few, as the least score is still rising fast. */
enum { FIRST_BATCH = 16, BATCH = MAX_OFFERED - BLOCK_POSTINGS };

/* The search of one layer. */
typedef struct {
    Search *search;
    Taker *taker;
    const WordLayer *layer;
    const PostingList *lists;
    double stretch; /* how many times longer the mean document is than when the layer was written */
    double *later;  /* for each word, the most that it and those after it can add */
    int32_t count, documents[MAX_OFFERED], values[MAX_OFFERED];
    double scores[MAX_OFFERED], dampings[MAX_OFFERED];
} Matching;

/* A longer mean lessens each damping by at most that factor. */
static double highest_impact(const Matching *m, int32_t best) {
    double then = (double)best / BEST_STEPS;
    return then * m->stretch / (1 + (m->stretch - 1) * then);
}

/* Returns the lowest `best` of a block that may have this impact. */
static int32_t best_needed(const Matching *m, double impact) {
    if (!(impact > 0) || impact > 1) return impact > 1 ? BEST_STEPS + 1 : 0;
    return (int32_t)(impact / (m->stretch - (m->stretch - 1) * impact) * BEST_STEPS);
}

static int32_t best_of(const PostingList *list) {
    const BlockHead *heads = heads_of(list);
    int32_t best = 0;
    for (int32_t number = 0; number < list->blocks; number++) best = MAX(best, heads[number].best);
    return best;
}

static void add_word(Matching *m, double share) {
    const Postings postings = *m->layer->postings;
    for (int32_t i = 0, count = m->count; i < count; i++)
        m->scores[i] += part_of_score(share, repeats_in(&postings, m->values[i]), m->dampings[i]);
}

/* Adds the word's part to the candidates' scores, and leaves those that are still in reach. */
static void look_up(Matching *m, int32_t w) {
    double share = m->search->words->shares[w], needed = m->taker->least - m->later[w + 1];
    find_values(m->lists + w, m->documents, m->count, m->values);
    add_word(m, share);
    int32_t left = 0;
    for (int32_t i = 0; i < m->count; i++) {
        m->documents[left] = m->documents[i], m->dampings[left] = m->dampings[i];
        left += (m->scores[left] = m->scores[i]) >= needed;
    }
    count_work(m->search, (int64_t)m->count * VALUES_PER_POSTING);
    m->count = left;
}

static void finish_batch(Matching *m, int32_t turn) {
    memset(m->scores, 0, sizeof(double) * (size_t)m->count);
    add_word(m, m->search->words->shares[turn]);
    for (int32_t w = turn + 1; m->count && w < m->search->words->count; w++)
        if (m->lists[w].blocks) look_up(m, w);
    for (int32_t i = 0; i < m->count; i++)
        m->documents[i] = row_of_document(m->layer, m->documents[i]);
    if (m->count) m->taker->take(m->taker, (Matches){m->documents, m->scores, m->count});
    m->count = 0;
}

/* Adds the block's wanted documents that get `needed` from its word to the candidates. A row of a
 * block that was passed over may be met in a later turn, but then scores too little there too. */
static void read_block(Matching *m, PostingBlock block, double share, double needed) {
    const WordLayer layer = *m->layer;
    const Postings postings = *layer.postings;
    uint64_t *wanted = m->taker->wanted;
    double per_word = m->search->words->per_word;
    Unpacked all;
    unpack(block, &all);
    int32_t lengths[BLOCK_POSTINGS] = {0}, count = m->count;
    for (int32_t at = 0; at < block.count; at++)
        lengths[at] = length_of(&postings, all.documents[at]);
    /* This is the test of `impact`, without its division and a little less strict. */
    float least = (float)(needed / share) * (1 - 1e-5f), per_length = least * (float)per_word;
    uint64_t chosen = 0;
    for (int32_t at = 0; at < BLOCK_POSTINGS; at += LANES) {
        i32x16 repeats = (*(i32x16 *)(all.values + at) >> postings.marked_fields) + 1;
        f32x16 damped = __builtin_convertvector(*(i32x16 *)(lengths + at), f32x16) * per_length;
        f32x16 spare = __builtin_convertvector(repeats, f32x16) * (1 - least);
        chosen |= (uint64_t)bits_of(spare >= damped + least * (float)damping(0, 0)) << at;
    }
    for (chosen &= ~0ull >> (64 - block.count); chosen; chosen &= chosen - 1) {
        int32_t at = __builtin_ctzll(chosen), document = m->documents[count] = all.documents[at];
        int32_t row = row_of_document(&layer, document);
        uint64_t is_new = is_living(&layer, document) && holds(wanted, row);
        wanted[row >> 6] ^= is_new << (row & 63);
        m->values[count] = all.values[at];
        m->dampings[count] = damping(lengths[at], per_word), count += (int32_t)is_new;
    }
    m->count = count;
}

static void take_turn(Matching *m, int32_t turn, int32_t *batch) {
    const PostingList *list = m->lists + turn;
    const BlockHead *heads = heads_of(list);
    const Words *words = m->search->words;
    for (int32_t number = 0; number < list->blocks; *batch = MIN(2 * *batch, BATCH)) {
        double needed = m->taker->least - m->later[turn + 1];
        int32_t best = best_needed(m, needed / words->shares[turn]);
        for (int32_t read = 0; number < list->blocks && MAX(m->count, read) < *batch; number++)
            if (heads[number].best >= best)
                read_block(m, block_of(list, number), words->shares[turn], needed), read++;
        finish_batch(m, turn);
    }
    count_work(m->search, (int64_t)list->count * VALUES_PER_POSTING);
}

void find_matches(Search *s, Taker *taker) {
    const Words *words = s->words;
    Matching *m = ALLOCATE(s, Matching, 1);
    m->search = s, m->taker = taker, m->count = 0;
    m->later = ZEROS(s, double, words->count + 1);
    for (int32_t l = 0, batch = FIRST_BATCH; l < words->documents->layer_count; l++) {
        m->layer = words->documents->layers[l], m->lists = words->lists + l * words->count;
        m->stretch = fmax(words->mean_length / m->layer->postings->mean_length, 1);
        for (int32_t w = words->count - 1; w >= 0; w--) {
            /* The first word has its turn whatever it can add. */
            double most = highest_impact(m, w ? best_of(m->lists + w) : BEST_STEPS);
            m->later[w] = m->later[w + 1] + words->shares[w] * most;
        }
        for (int32_t turn = 0; turn < words->count && m->later[turn] >= taker->least; turn++)
            take_turn(m, turn, &batch);
    }
}
