"""A seeded run of writes, builds and queries, beside a model of plain dicts and NumPy."""

import json
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.oracle import Oracle, assert_same_page, keys_of, summary_of, unit
from tonari import InvalidQueryError, Query, UnknownKeyError
from tonari._core.steps import run
from tonari._wire.rpcs.browsing import SUMMARISE_ATTRIBUTE, Summarise
from tonari_builder import BuildError, build, compact
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_jobs.asking import Job
from tonari_jobs.bulk.run import bulk
from tonari_sources.progress import silently

DIMENSIONS = 8
KEYS = [f"k{it}" for it in range(150)]
ALIASES = {f"a{it}": f"k{it}" for it in range(0, 40, 3)}
STRANGERS = [f"stranger {it}" for it in range(300)]
BUILT, LATER = ("price", "brand", "tags"), ("new", "rating")
# The attribute "odd" has few values, so that it often loses its last one, and its type with it.
ODD = ["n/a", 7, 2.5, True, ["x"]]


def kind_of(value):
    return {str: "text", bool: "boolean", list: "tags"}.get(type(value), "number")


@dataclass
class Catalogue:
    """What one build holds now. A dict keeps the order that the rows must have."""

    vectors: dict
    items: dict
    aliases: dict
    space: object
    names: set = field(default_factory=lambda: set(BUILT))
    is_changed: bool = False
    odd_kind: str = ""
    misfits: set = field(default_factory=set)
    """The keys whose last value of "odd" it could not take."""
    has_upserted_alias: bool = False
    last_vectors: dict = field(default_factory=dict)
    """Those of the deleted keys, until a compaction drops them."""

    def own(self, key):
        return key if key in self.vectors else self.aliases.get(key)

    def holders(self, name):
        return {key for key in self.vectors if self.items.get(key, {}).get(name) is not None}

    def takes_odd(self, key, value):
        return kind_of(value) == self.odd_kind or self.holders("odd") <= {key}

    def apply(self, action, keys, vectors, attributes, with_vectors):
        if action == "update" and (odd := attributes[0].get("odd")) is not None:
            if not self.takes_odd(keys[0], odd):
                self.misfits.add(keys[0])
                return
            self.odd_kind = kind_of(odd)
        for at, given in enumerate(keys):
            key, values = self.own(given), attributes and attributes[at]
            self.names |= {name for name, it in (values or {}).items() if it is not None}
            if action == "delete" or (values and (action == "upsert" or "odd" in values)):
                self.misfits.discard(key)
            if action == "upsert" and with_vectors:
                self.has_upserted_alias |= key not in (None, given)
                self.vectors[key := key or given] = vectors[at]
            elif action == "upsert" and not key and given in self.last_vectors:
                self.vectors[key := given] = self.last_vectors[given]
            if key and action == "delete":
                self.last_vectors[key] = self.vectors.pop(key)
                self.items.pop(key, None)
                self.aliases = {name: it for name, it in self.aliases.items() if it != key}
            elif key and values is not None:
                self.items[key] = (self.items.get(key, {}) if action == "update" else {}) | values

    def values(self, key):
        own = self.items.get(key, {})
        lists = {"tags", "odd"} if self.odd_kind == "tags" else {"tags"}
        found = {it: own.get(it) for it in sorted(self.names)}
        return found | {it: found[it] or [] for it in lists}


class Machine:
    def __init__(self, folder, seed, connect=None, builder=build, sets=None, **options):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.folder, self.path, self.store = folder, folder / f"shop{seed}", sets
        self.builder, self.options = builder, options
        self.twins = self.rng.standard_normal((3, DIMENSIONS), np.float32)
        self.builds, self.sets, self.log, self.index = [], {}, [], None
        self.build(live=True)
        self.connect = connect or (lambda path: Index.open(path, sets=sets, follow=True))
        self.restart()

    @property
    def model(self):
        return self.builds[-1]

    def run(self, steps):
        moves = {
            self.upsert: 8,
            self.update: 4,
            self.delete: 4,
            self.change_type: 4,
            self.change_set: 3,
            self.compact: 1.5,
            self.rebuild: 1,
            self.roll_back: 0.7,
            self.restart: 1,
        }
        for _ in range(steps):
            self.random.choices(list(moves), moves.values())[0]()
            self.check_look_ups()
            self.check_pages()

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
            "new": self.random.random() < 0.3,
            "rating": self.random.random(),
        }
        return {it: drawn[it] for it in names}

    def write(self, action, keys, vectors=None, attributes=None):
        keys = [self.model.own(it) or it for it in keys]
        self.log.append((self.model.space, action, keys, vectors, attributes))
        for it in self.builds:
            it.apply(action, keys, vectors, attributes, it.space is self.model.space)
            it.is_changed |= bool(keys)

    def upsert(self):
        keys = self.distinct(self.some([*KEYS, *ALIASES], 12))
        vectors = self.vectors(len(keys))
        attributes = [self.values(self.some(BUILT + LATER, 4)) for _ in keys]
        attributes = self.random.choice([attributes, [None, *attributes[1:]], None])
        self.index.upsert(keys, vectors, attributes, self.version)
        self.write("upsert", keys, vectors, attributes)

    def update(self):
        keys = self.distinct(self.some([*self.model.vectors, *self.model.aliases], 12))
        attributes = [self.values(self.some(BUILT + LATER, 2)) for _ in keys]
        attributes[0] |= {"brand": None}
        self.index.update_attributes(keys, attributes)
        self.write("update", keys, None, attributes)

    def change_type(self):
        """Only on keys that every build has, as a replay's too will."""
        gone = {key for _, action, keys, *_ in self.log if action == "delete" for key in keys}
        steady = [it for it in KEYS[:40] if all(it in build.vectors for build in self.builds)]
        for _ in range(3):
            key = self.random.choice([it for it in steady if it not in gone][:2] or [None])
            value = self.random.choice([*ODD, None, None])
            if key and (value is None or self.model.takes_odd(key, value)):
                # Half a unit widens a price that was built as an integer.
                given = [{"odd": value} if value else {"odd": None, "price": 9.5}]
                self.index.update_attributes([key], given)
                self.write("update", [key], None, given)
            elif key:
                with pytest.raises(InvalidQueryError, match=f"of type {self.model.odd_kind}"):
                    self.index.update_attributes([key], [{"odd": value}])

    def delete(self):
        keys = self.distinct(self.some([*KEYS, *ALIASES], 10))
        assert self.index.delete(keys) == sum(bool(self.model.own(it)) for it in keys)
        self.write("delete", keys)

    def change_set(self):
        name = self.random.choice(["small", "large"])
        add, remove = self.some([*KEYS, *ALIASES], 40), self.some(KEYS, 10)
        add, remove = add + STRANGERS * (name == "large"), set(remove) - set(add)
        self.index.update_set(name, add, list(remove))
        self.sets[name] = (self.sets.get(name, set()) | set(add)) - remove

    def compact(self):
        before = self.index.info()
        assert compact(self.path, sets=self.store).version == before.version
        self.model.misfits.clear()
        self.model.last_vectors.clear()

    def build(self, **terms):
        keys = KEYS[:40] + self.some(KEYS[40:], 80)
        vectors, items = self.vectors(len(keys)), {it: self.values(BUILT) for it in keys}
        lines = (json.dumps({"key": key, **it}) + "\n" for key, it in items.items())
        (table := self.folder / "items.jsonl").write_text("".join(lines))
        given = {"keys": keys, "items": table, "aliases": ALIASES, "sets": self.store}
        # The number of keys is drawn, and may be under half of the last build's.
        given |= {"force": True}
        space = self.model.space if terms.get("same_space") else object()
        new = Catalogue(dict(zip(keys, vectors, strict=True)), items, dict(ALIASES), space)
        for made_on, *change in self.log if "replay_since" in terms else ():
            new.apply(*change, made_on is space)
        try:
            info = self.builder(vectors, self.path, **given, **self.options, **terms)
        except BuildError as error:
            may_have_twin = new.has_upserted_alias and "aliases in another shard" in str(error)
            if may_have_twin or (new.misfits and "of another type" in str(error)):
                return
            raise
        assert not new.misfits
        self.version, self.builds = info.version, [*self.builds[-2:], new]
        self.log, self.exported = [], datetime.now(UTC)

    def rebuild(self):
        if self.model.is_changed:
            with pytest.raises(BuildError, match="--drop-changes"):
                self.build()
        replay = {"replay_since": self.exported, "same_space": self.random.random() < 0.5}
        self.build(**self.random.choice([{"drop_changes": True}, replay]))
        self.await_version()

    def roll_back(self):
        if len(self.builds) > 1:
            if force := bool(self.builds[-2].misfits):
                with pytest.raises(BuildError, match="of another type"):
                    rollback(self.path, self.store)
            self.version = rollback(self.path, self.store, force=force)
            self.builds.pop()
            self.await_version()

    def await_version(self):
        assert self.index.info().version == self.version

    def restart(self):
        if self.index:
            self.index.close()
        self.index = self.connect(self.path)

    def oracle(self, metric):
        model = self.model
        vectors = np.array(list(model.vectors.values()))
        return Oracle(model.vectors, vectors, model.items, self.sets, model.aliases, metric)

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

    def check_browsing(self, number):
        keys, prefix = list(self.model.vectors), f"k{number % 12}"
        for limit in (3, 99):
            starting = [it for it in keys if it.startswith(prefix)]
            assert self.index.find_keys(prefix, limit) == starting[:limit]
        name = sorted(self.model.names)[number % len(self.model.names)]
        values = [self.model.values(it)[name] for it in keys]
        found = run(self.index._backend.answer(SUMMARISE_ATTRIBUTE, Summarise(name)))
        assert (found.range, dict(found.counts)) == summary_of(values)

    def query(self):
        numbers = sorted(self.model.names & {"price", "new", "rating"})
        vector = self.rng.standard_normal(DIMENSIONS, np.float32)
        tests = [{"price": {"lt": 25}}, {"brand": {"not": "a"}}, {"tags": ["x", "y"]}]
        tests += [{"$or": [{"brand": {"exists": False}}, {"$not": {"tags": {"all": ["x", "y"]}}}]}]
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
        if self.random.random() < 0.15:
            return Query([self.inputs(1)[0], vector], strategy="best", exact=True, **chosen)
        # Unweighted, the mean of two would be as near to one's twins as to the other's.
        several = [(it, self.random.uniform(1, 3)) for it in self.inputs(4)]
        positive = self.random.choice([self.inputs(1), self.inputs(1), several, [vector]])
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
            for page in (batched, self.index.most_similar(**given)):
                assert keys_of(page) == keys_of(oracle.page(query)), given
                assert_same_page(page, oracle.page(query))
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
