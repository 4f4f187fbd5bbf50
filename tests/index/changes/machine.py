"""A seeded run of writes, builds and queries, beside a model of plain dicts and NumPy."""

import json
import random
import warnings
from datetime import UTC, datetime

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.filtering import every_item, facets_of, filled, passing, random_where
from tests.index.changes.model import BUILT, LATER, Catalogue, History, Write
from tests.oracle import Oracle, assert_same_page, keys_of, summary_of, unit
from tests.words import folded, some_text, some_typed
from tonari import InvalidQueryError, Query, SetStoreError, UnknownKeyError, UnknownVersionError
from tonari._core.steps import run
from tonari._wire.rpcs.browsing import SUMMARISE_ATTRIBUTE, Summarise
from tonari_builder import BuildError, build, compact
from tonari_builder.live.compaction import seal
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_jobs.asking import Job
from tonari_jobs.bulk.run import bulk
from tonari_sources.progress import silently

DIMENSIONS = 8
KEYS = [f"k{it}" for it in range(150)]
ALIASES = {f"a{it}": f"k{it}" for it in range(0, 40, 3)}
STRANGERS = [f"stranger {it}" for it in range(300)]
# The attribute "odd" has few values, so that it often loses its last one, and its type with it.
ODD = ["n/a", 7, 2.5, True, ["x"]]
KEYWORDS = [["key", "blurb", "tags", "year"], ["blurb", "brand"], ["blurb"], ["key"]]


def now():
    return datetime.now(UTC)


class Machine:
    def __init__(self, folder, seed, connect=None, builder=build, sets=None, **options):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.folder, self.path, self.store = folder, folder / f"shop{seed}", sets
        self.builder, self.options = builder, options
        self.twins = self.rng.standard_normal((3, DIMENSIONS), np.float32)
        self.history, self.index, self.done = History(), None, []
        self.build(live=True)
        self.connect = connect or (lambda path: Index.open(path, sets=self.store, follow=True))
        self.restart()

    @property
    def builds(self):
        return self.history.builds

    @property
    def model(self):
        return self.builds[-1]

    @property
    def sets(self):
        return self.history.sets

    def moves(self):
        return {
            self.upsert: 8,
            self.update: 4,
            self.delete: 4,
            self.delete_by_filter: 1,
            self.change_type: 4,
            self.change_set: 3,
            self.seal: 3,
            self.compact: 1.5,
            self.rebuild: 2,
            self.roll_back: 1.4,
            self.restart: 1,
        }

    def run(self, steps):
        moves = self.moves()
        # Even a short run makes each move.
        drawn = [*moves, *self.random.choices(list(moves), moves.values(), k=steps - len(moves))]
        for move in self.random.sample(drawn, len(drawn)):
            self.done.append(move.__name__)
            self.began = now()
            try:
                move()
                assert not any(self.index.resolve(sorted(self.history.gone)))
                self.check_look_ups()
                self.check_filters()
                self.check_pages()
            except BaseException as error:
                error.add_note(f"The moves were: {', '.join(self.done)}.")
                raise

    def some(self, among, most):
        among = list(among)
        return self.random.sample(among, min(self.random.randint(1, most), len(among)))

    def distinct(self, keys):
        return list({self.model.own(it) or it: it for it in keys}.values())

    def vectors(self, count):
        """Some are alike, to make ties, and a few are zeros."""
        vectors = self.rng.standard_normal((count, DIMENSIONS), np.float32)
        alike = self.rng.random(count) < 0.3
        vectors[alike] = self.twins[self.rng.integers(3, size=alike.sum())]
        vectors[self.rng.random(count) < 0.02] = 0
        return vectors

    def values(self, names):
        drawn = {
            "price": self.random.randint(1, 50),
            "brand": self.random.choice("abcdefg"),
            "tags": self.some("wxyz", 3),
            "blurb": some_text(self.random),
            "year": self.random.choice([2, 64, 1999, -2]),
            "new": self.random.random() < 0.3,
            "rating": self.random.random(),
        }
        return {it: drawn[it] for it in names}

    def write(self, action, keys, vectors=None, attributes=None):
        """Makes a write to the index and to the model, and returns what the index said."""
        began, own = now(), [self.model.own(it) or it for it in keys]
        if action == "upsert":
            reply = self.upsert_in_space(keys, vectors, attributes)
        elif action == "update":
            reply = self.index.update_attributes(keys, attributes)
        else:
            reply = self.index.delete(keys)
        self.history.write(Write(self.model.space, action, own, vectors, attributes), began)
        return reply

    def upsert_in_space(self, *given):
        version = None
        if self.writers_space not in (None, self.model.space):
            with pytest.raises(UnknownVersionError, match="another space"):
                self.index.upsert(*given)
            version = self.model.version
        self.index.upsert(*given, version)
        self.writers_space = self.model.space

    def upsert(self):
        # Deleted keys are the likeliest to go wrong.
        among = self.random.choice([[*KEYS, *ALIASES]] * 3 + [sorted(self.history.gone) or KEYS])
        keys = self.distinct(self.some(among, 12))
        attributes = [self.values(self.some(BUILT + LATER, 6)) for _ in keys]
        attributes = self.random.choice([attributes, [None, *attributes[1:]], None])
        self.write("upsert", keys, self.vectors(len(keys)), attributes)

    def update(self):
        keys = self.distinct(self.some([*self.model.vectors, *self.model.aliases], 12))
        attributes = [self.values(self.some(BUILT + LATER, 3)) for _ in keys]
        attributes[0] |= {"brand": None}
        self.write("update", keys, None, attributes)

    def change_type(self):
        """Only on keys that every build has, as a replay's too will."""
        gone = {
            ALIASES.get(key, key)
            for it in self.history.log
            if it.action == "delete"
            for key in it.keys
        }
        steady = [it for it in KEYS[:40] if all(it in build.vectors for build in self.builds)]
        for _ in range(3):
            key = self.random.choice([it for it in steady if it not in gone][:2] or [None])
            value = self.random.choice([*ODD, None, None])
            if key and (value is None or self.model.takes_odd(key, value)):
                # Half a unit widens a price that was built as an integer.
                given = [{"odd": value} if value else {"odd": None, "price": 9.5}]
                self.write("update", [key], None, given)
            elif key:
                with pytest.raises(InvalidQueryError, match=f"of type {self.model.odd_kind}"):
                    self.index.update_attributes([key], [{"odd": value}])

    def delete(self):
        keys = self.distinct(self.some([*KEYS, *ALIASES], 10))
        known = sum(bool(self.model.own(it)) for it in keys)
        assert self.write("delete", keys) == known

    def described(self):
        return {key: self.model.values(key) for key in self.model.vectors}

    def where(self, items):
        usual = {key: {n: it for n, it in own.items() if n != "odd"} for key, own in items.items()}
        return random_where(self.random, usual)

    def passing(self, items, where):
        return passing(items, where, self.model.wording["language"])

    def delete_by_filter(self):
        items, began = self.described(), now()
        # Enough items must be left to ask about.
        wheres = (self.where(items) for _ in range(20))
        if where := next((it for it in wheres if len(self.passing(items, it)) <= 10), None):
            keys = list(self.passing(items, where))
            assert self.index.delete(where=where) == len(keys)
            if keys:
                self.history.write(Write(self.model.space, "delete", keys), began)

    def change_set(self):
        name = self.random.choice(["small", "large"])
        add, remove = self.some([*KEYS, *ALIASES], 40), self.some(KEYS, 10)
        add, remove = add + STRANGERS * (name == "large"), set(remove) - set(add)
        # A few keys may all be deleted ones, of which it warns.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self.index.update_set(name, add, list(remove))
        self.sets[name] = (self.sets.get(name, set()) | set(add)) - remove

    def seal(self):
        seal(self.path, sets=self.store)
        self.history.note_merge()
        self.model.misfits.clear()

    def compact(self):
        assert compact(self.path, sets=self.store).version == self.model.version
        self.history.note_merge()
        self.model.misfits.clear()

    def source(self, same_space):
        """Draws a catalogue, from the model of a kept build or from a new one."""
        keys = KEYS[:40] + self.some(KEYS[40:], 80)
        like = self.random.choice([None, None, *self.builds, *self.builds[-1:]])
        if like and not same_space:
            model, space = like.model, like.space
        else:
            model = dict(zip(KEYS, self.vectors(len(KEYS)), strict=True))
            space = self.model.space if same_space else self.random.getrandbits(32)
        changed = dict(zip(self.some(keys, 3), self.vectors(3), strict=False))
        vectors = {key: changed.get(key, model[key]) for key in keys}
        items = {it: self.values(BUILT) for it in keys}
        (keywords,) = self.random.choices(KEYWORDS, [5, 2, 2, 1])
        wording = {"keywords": keywords, "language": self.random.choice([None, "english"])}
        return Catalogue(vectors, items, dict(ALIASES), space, model, wording)

    def build(self, start=None, **terms):
        """Replays the writes from the one numbered `start`, if that is given."""
        history, new = self.history, self.source(terms.get("same_space"))
        lines = (json.dumps({"key": key, **it}) + "\n" for key, it in new.items.items())
        (table := self.folder / "items.jsonl").write_text("".join(lines))
        vectors, keys = np.array(list(new.vectors.values())), list(new.vectors)
        given = {"keys": keys, "items": table, "aliases": ALIASES, "sets": self.store}
        # The number of keys is drawn, and may be under half of the last build's.
        given |= {"force": True} | new.wording | self.sharding()
        new.built_at = first = len(history.log)
        if start is not None:
            first, given["replay_since"] = start, [*history.times, now()][start]
        if self.builds and "drop_changes" not in terms:
            history.replay(new, first)
        try:
            new.version = self.builder(vectors, self.path, **self.options | given, **terms).version
        except BuildError as error:
            excuses = {
                "aliases in another shard": new.has_upserted_alias,
                "of another type": new.misfits,
                "no longer reaches back": first < history.sealed,
            }
            if any(holds and words in str(error) for words, holds in excuses.items()):
                return
            raise
        assert not new.misfits
        if "drop_changes" in terms:
            history.gone.clear()
        if self.builds:
            self.hand_over([*self.builds, new], first)
        else:
            history.builds = [new]

    def sharding(self):
        return {}

    def rebuild(self):
        end, choices = len(self.history.log), [{"drop_changes": True}]
        if end > self.model.built_at:
            with pytest.raises(BuildError, match="--drop-changes"):
                self.build()
        else:
            choices += [{}] * 3
        starts = [0, self.model.built_at, self.random.randint(0, end), end]
        starts = [it for it in starts if it == end or self.history.times[it]]
        terms = self.random.choice([*choices, *({"start": it} for it in starts)])
        self.build(**terms, same_space=self.random.random() < 0.2)

    def roll_back(self):
        if len(self.builds) < 2:
            return
        earlier = self.builds[-2]
        try:
            if force := bool(earlier.misfits):
                with pytest.raises(BuildError, match="of another type"):
                    rollback(self.path, self.store)
            assert rollback(self.path, self.store, force=force) == earlier.version
        except (BuildError, SetStoreError) as error:
            may_have_twin = earlier.has_upserted_alias and "aliases in another shard" in str(error)
            if may_have_twin or (earlier.may_be_cut_off and "this earlier build" in str(error)):
                return
            raise
        self.hand_over(self.builds[:-1], self.model.built_at)

    def hand_over(self, builds, start):
        self.history.hand_over(builds, start, self.began)
        self.await_version()
        if doubtful := sorted(self.model.doubtful):
            self.write("delete", doubtful)

    def await_version(self):
        assert self.index.info().version == self.model.version

    def restart(self):
        if self.index:
            self.index.close()
        self.index, self.writers_space = self.connect(self.path), None

    def oracle(self, metric):
        model = self.model
        vectors = np.array(list(model.vectors.values()))
        about = model.items, self.sets, model.aliases, metric
        return Oracle(model.vectors, vectors, *about, **model.wording)

    def inputs(self, most):
        return self.some((key for key, it in self.model.vectors.items() if it.any()), most)

    def check_look_ups(self):
        index, model, keys = self.index, self.model, list(self.model.vectors)
        assert len(index) == len(keys)
        assert index.index_to_key == keys
        types = index.info().attributes
        assert set(types) == set(filter(model.holders, model.names))
        assert types.get("odd", model.odd_kind) == model.odd_kind
        start = self.random.randrange(len(keys) + 5)
        assert index.list_keys(start, 7) == keys[start : start + 7]
        self.check_browsing(start)
        asked = self.some([*KEYS, *ALIASES], 20)
        assert index.resolve(asked) == list(map(model.own, asked))
        assert (asked[0] in index) == bool(model.own(asked[0]))
        known = [it for it in asked if model.own(it)]
        assert index.get_attributes(known) == [model.values(model.own(it)) for it in known]
        held = np.array([model.vectors[model.own(it)] for it in known]).reshape(-1, DIMENSIONS)
        np.testing.assert_allclose(index.get_vectors(known), held, atol=1e-5)
        oracle, (key, *_), (other, *_) = self.oracle("cosine"), self.inputs(1), self.inputs(1)
        cosines = np.einsum("ij,j->i", oracle.unit, unit(model.vectors[key].astype(float)))
        np.testing.assert_allclose(index.distances(key), 1 - cosines, atol=1e-5)
        above = np.flatnonzero(cosines > cosines[keys.index(other)]).tolist()
        closer = [keys[row] for row in above if row in oracle.live and keys[row] != key]
        assert index.closer_than(key, other) == closer
        assert index.rank(key, other) == len(closer) + 1
        if gone := [it for it in asked if not model.own(it)]:
            with pytest.raises(UnknownKeyError):
                index.most_similar(gone[0])

    def check_filters(self):
        items = self.described()
        where = self.where(items)
        wanted = self.passing(items, where)
        assert self.index.count(where) == len(wanted), where
        assert every_item(self.index, where, 30) == filled(wanted), where
        assert [*self.index.facets("brand", where).items()] == facets_of(wanted, "brand"), where

    def check_browsing(self, number):
        keys, prefix = list(self.model.vectors), f"k{number % 12}"
        for limit in (3, 99):
            starting = [it for it in keys if it.startswith(prefix)]
            assert self.index.find_keys(prefix, limit) == starting[:limit]
        # A summary has only the commonest of so many texts.
        names = sorted(self.model.names - {"blurb"})
        name = names[number % len(names)]
        values = [self.model.values(it)[name] for it in keys]
        found = run(self.index._backend.answer(SUMMARISE_ATTRIBUTE, Summarise(name)))
        assert (found.range, dict(found.counts)) == summary_of(values)

    def query(self):
        numbers = sorted(self.model.names & {"price", "new", "rating"})
        vector = self.rng.standard_normal(DIMENSIONS, np.float32)
        tests = [{"price": {"lt": 25}}, {"brand": {"not": "a"}}, {"tags": ["x", "y"]}]
        tests += [{"$or": [{"brand": {"exists": False}}, {"$not": {"tags": {"all": ["x", "y"]}}}]}]
        tests += [{"blurb": {"match": self.random.choice(["red", "hanging lanterns", "x86-64"])}}]
        options = {
            "exclude": self.some([*KEYS, *ALIASES], 60) + self.random.choice([[], STRANGERS]),
            "allow": self.some([*KEYS, *ALIASES], 100),
            "where": self.random.choice(tests + [{"new": {"not": True}}] * ("new" in numbers)),
            "boost": {self.random.choice(numbers): self.random.choice([0.013, {"log": -0.11}])},
            "group_by": "brand",
            "offset": 4,
            "restrict_vocab": self.random.randint(1, 120),
            "metric": self.random.choice(["cosine", "dot"]),
            "with_attributes": True,
        }
        for name in self.sets:
            options[self.random.choice(["exclude_sets", "allow_sets"])] = [name]
        chosen = {it: options[it] for it in self.some(options, 4)[1:]}
        if has_words := self.random.random() < 0.45:
            chosen["keywords"] = some_typed(self.random, KEYS)
            chosen["keyword_weight"] = self.random.choice([1, 1, 1, 0.3, 4, 0, -1])
        if self.random.random() < 0.15:
            return Query([self.inputs(1)[0], vector], strategy="best", exact=True, **chosen)
        # Unweighted, the mean of two would be as near to one's twins as to the other's.
        several = [(it, self.random.uniform(1, 3)) for it in self.inputs(4)]
        positive = self.random.choice([self.inputs(1), self.inputs(1), several, [vector]])
        positive = None if has_words and self.random.random() < 0.5 else positive
        exact = self.builder is not build or self.random.random() < 0.3
        return Query(positive, topn=self.random.choice([1, 3, 10, 200]), exact=exact, **chosen)

    def check_pages(self):
        oracle = self.oracle(self.options.get("metric", "cosine"))
        queries = [self.query() for _ in range(6)]
        for query, batched in zip(queries, self.index.most_similar_batch(queries), strict=True):
            given = {
                name: it
                for name, it in vars(query).items()
                if it is not None and it is not getattr(Query, name)
            }
            options, expected = dict(given), oracle.page(query)
            # `search` would also pin a key.
            typed = options.pop("keywords", None)
            if typed is None or folded(typed) in oracle.documents.keys:
                single = self.index.most_similar(**given)
            else:
                single = self.index.search(typed, **options)
            for page in (batched, single):
                assert keys_of(page) == keys_of(expected), given
                assert_same_page(page, expected)
                shown = [self.model.values(key) for key, _ in page if query.with_attributes]
                assert page.attributes == shown
            asked = [*(query.exclude or ()), *(query.allow or ())]
            assert page.unknown_filtered == sum(not self.model.own(it) for it in asked)
            if query.exact and not (query.group_by or query.offset):
                # An approximate page may miss some, but is as long, and has true scores.
                rough = self.index.most_similar(**given | {"exact": False})
                scores, eligible = oracle.scores(query), set(oracle.eligible(query))
                rows = [oracle.row[key] for key in keys_of(rough)]
                assert len(set(rows) & eligible) == len(rough) == len(page)
                np.testing.assert_allclose([it for _, it in rough], scores[rows], atol=1e-5)
        with pytest.raises(InvalidQueryError, match="no attribute 'absent'"):
            self.index.most_similar(self.inputs(1), where={"absent": 1})

    def check_bulk(self):
        options = {"topn": 3, "exact": True}
        output, oracle = self.folder / "pages.parquet", self.oracle(self.index.info().metric)
        job = Job(options, histories=None, as_users=False, progress=silently, report=print)
        bulk(job, self.path, output, sets=self.store, engine="kernel", scheduler=None)
        rows = pq.read_table(output, columns=["query", "key"]).to_pylist()
        asked = [key for key, it in self.model.vectors.items() if it.any()]
        pages = [(it, key) for it in asked for key, _ in oracle.page(Query([it], topn=3))]
        assert [(it["query"], it["key"]) for it in rows] == pages
