/* BM25: the words' weights, one row's score and, for the exact scan, every row's. */

#include "scoring.h"

#include <stdlib.h>

static Rows keyed_rows(Search *s, const Keywords *keywords) {
    const Documents *documents = keywords->documents;
    PostingList *lists = ALLOCATE(s, PostingList, documents->layer_count);
    int64_t room = 1;
    for (int32_t l = 0; l < documents->layer_count; l++)
        room += (lists[l] = find_word(documents->layers[l]->postings, keywords->key_word)).count;
    int32_t *rows = ALLOCATE(s, int32_t, room), count = (*rows = keywords->key_row) >= 0;
    for (int32_t l = 0; l < documents->layer_count; l++) {
        const WordLayer *layer = documents->layers[l];
        FOR_LIVING(layer, lists + l, rows[count++] = row_of_document(layer, document))
    }
    return (Rows){rows, count};
}

typedef struct {
    int64_t holders;
    uint64_t word;
} Counted;

static int rarest_first(const void *first, const void *second) {
    const Counted *a = first, *b = second;
    if (a->holders != b->holders) return a->holders < b->holders ? -1 : 1;
    return (a->word > b->word) - (a->word < b->word);
}

const Words *weigh_words(Search *s) {
    const Keywords *keywords = s->query->keywords;
    const Documents *documents = keywords->documents;
    int32_t given = keywords->word_count, layers = documents->layer_count, count = 0;
    const int64_t *counts = keywords->counts;
    if (!counts) {
        int64_t *own = ALLOCATE(s, int64_t, COUNTS_OF_HOLDERS + given);
        count_words(documents, keywords->words, given, own), counts = own;
    }
    Counted *known = ALLOCATE(s, Counted, given);
    for (int32_t w = 0; w < given; w++)
        known[w] = (Counted){counts[COUNTS_OF_HOLDERS + w], keywords->words[w]};
    qsort(known, (size_t)given, sizeof *known, rarest_first);
    double *shares = ZEROS(s, double, given), items = (double)counts[COUNT_OF_ITEMS], sum = 0;
    for (int32_t w = 0; w < given; w++) {
        double holders = (double)known[w].holders;
        if (!holders) continue;
        double idf = log1p((items - holders + 0.5) / (holders + 0.5));
        if (!count || known[count - 1].word != known[w].word) known[count++] = known[w];
        shares[count - 1] += idf, sum += idf;
    }
    PostingList *lists = ALLOCATE(s, PostingList, (int64_t)layers * count);
    for (int32_t w = 0; w < count; w++) {
        shares[w] /= sum;
        for (int32_t l = 0; l < layers; l++)
            lists[l * count + w] = find_word(documents->layers[l]->postings, known[w].word);
    }
    double mean = (double)counts[COUNT_OF_WORDS] / items;
    Words *words = ALLOCATE(s, Words, 1);
    *words = (Words){documents, shares, lists, keyed_rows(s, keywords), mean,
                     damping_per_word(mean), count};
    return words;
}

/* Returns the row's living document in the layer, or -1. */
static int32_t document_for(const WordLayer *layer, int32_t row) {
    int32_t count = layer->postings->documents, low = layer->rows ? 0 : row;
    for (int32_t end = count, middle; layer->rows && end - low > 1;)
        if (layer->rows[middle = low + (end - low) / 2] <= row) low = middle;
        else end = middle;
    return low < count && row_of_document(layer, low) == row && is_living(layer, low) ? low : -1;
}

void score_by_words(const Search *s, Rows rows, double *scores) {
    const Words *words = s->words;
    int32_t places[MAX_OFFERED], documents[MAX_OFFERED], values[MAX_OFFERED];
    double dampings[MAX_OFFERED];
    memset(scores, 0, sizeof(double) * (size_t)rows.count);
    for (int32_t l = 0; l < words->documents->layer_count; l++) {
        const WordLayer *layer = words->documents->layers[l];
        const PostingList *lists = words->lists + l * words->count;
        int32_t count = 0;
        for (int32_t i = 0; i < rows.count; i++)
            count += (documents[count] = document_for(layer, rows.rows[places[count] = i])) >= 0;
        for (int32_t i = 0; i < count; i++)
            dampings[i] = damping(length_of(layer->postings, documents[i]), words->per_word);
        for (int32_t w = 0; count && w < words->count; w++) {
            if (!lists[w].blocks) continue;
            find_values(lists + w, documents, count, values);
            for (int32_t i = 0; i < count; i++)
                scores[places[i]] += part_of_score(
                    words->shares[w], repeats_in(layer->postings, values[i]), dampings[i]);
        }
    }
    for (int32_t k = 0; k < words->keyed.count; k++)
        for (int32_t i = 0; i < rows.count; i++)
            if (rows.rows[i] == words->keyed.rows[k]) scores[i] = 1;
}

/* It reads every posting of every word, and trusts no bound. */
static double *score_every_row(Search *s) {
    const Words *words = s->words;
    double *scores = ZEROS(s, double, s->snapshot->rows);
    for (int32_t at = 0; at < words->documents->layer_count * words->count; at++) {
        const WordLayer *layer = words->documents->layers[at / words->count];
        double share = words->shares[at % words->count];
        FOR_LIVING(layer, words->lists + at, {
            double damped = damping(length_of(layer->postings, document), words->per_word);
            scores[row_of_document(layer, document)] +=
                part_of_score(share, repeats_in(layer->postings, value), damped);
        })
        count_work(s, (int64_t)words->lists[at].count * VALUES_PER_POSTING);
    }
    for (int32_t i = 0; i < words->keyed.count; i++) scores[words->keyed.rows[i]] = 1;
    return scores;
}

static const Column *column_for(Search *s, const Segment *segment, const double *scores) {
    double *own = segment->rows ? ALLOCATE(s, double, segment->vectors->rows) : NULL;
    for (int32_t i = 0; own && i < segment->vectors->rows; i++) own[i] = scores[segment->rows[i]];
    Column *column = ALLOCATE(s, Column, 1);
    return *column = (Column){own ? own : scores, .largest = 1}, column;
}

static void require_match(Search *s, Filter *filter, const double *scores) {
    uint64_t *matching = ZEROS(s, uint64_t, words_for(s->snapshot->rows));
    for (int32_t row = 0; row < s->snapshot->rows; row++)
        matching[row >> 6] |= (uint64_t)(scores[row] > 0) << (row & 63);
    const uint64_t **required = ALLOCATE(s, const uint64_t *, filter->required_count + 1);
    for (int32_t i = 0; i < filter->required_count; i++) required[i] = filter->required[i];
    required[filter->required_count++] = matching, filter->required = required;
}

void make_words_a_term(Search *s) {
    const double *scores = score_every_row(s);
    KernelQuery *query = memcpy(ALLOCATE(s, KernelQuery, 1), s->query, sizeof *query);
    int32_t last = query->terms.count, segments = s->snapshot->segment_count;
    Term *each = ALLOCATE(s, Term, last + 1);
    TermColumn *columns = ALLOCATE(s, TermColumn, (int64_t)segments * (last + 1)), *to = columns;
    for (int32_t t = 0; t < last; t++) each[t] = query->terms.each[t];
    each[last] = (Term){BY_NUMBER, query->keywords->weight};
    for (int32_t number = 0; number < segments; number++) {
        for (int32_t t = 0; t < last; t++) *to++ = query->terms.columns[number * last + t];
        to++->numbers = column_for(s, s->snapshot->segments[number], scores);
    }
    if (!query->input_count) require_match(s, &query->filter, scores);
    query->terms = (Terms){each, columns, last + 1}, query->exact = true;
    s->query = query, s->words = NULL;
}
