from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Strategy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STRATEGY_UNSPECIFIED: _ClassVar[Strategy]
    STRATEGY_MEAN: _ClassVar[Strategy]
    STRATEGY_BEST: _ClassVar[Strategy]
    STRATEGY_COSMUL: _ClassVar[Strategy]

class SetAction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SET_ACTION_UNSPECIFIED: _ClassVar[SetAction]
    SET_ACTION_UPDATE: _ClassVar[SetAction]
    SET_ACTION_REPLACE: _ClassVar[SetAction]
    SET_ACTION_DELETE: _ClassVar[SetAction]
STRATEGY_UNSPECIFIED: Strategy
STRATEGY_MEAN: Strategy
STRATEGY_BEST: Strategy
STRATEGY_COSMUL: Strategy
SET_ACTION_UNSPECIFIED: SetAction
SET_ACTION_UPDATE: SetAction
SET_ACTION_REPLACE: SetAction
SET_ACTION_DELETE: SetAction

class Vector(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("key", "vector", "weight")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VECTOR_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    key: str
    vector: Vector
    weight: float
    def __init__(self, key: _Optional[str] = ..., vector: _Optional[_Union[Vector, _Mapping]] = ..., weight: _Optional[float] = ...) -> None: ...

class KeyList(_message.Message):
    __slots__ = ("keys",)
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, keys: _Optional[_Iterable[str]] = ...) -> None: ...

class Query(_message.Message):
    __slots__ = ("positive", "negative", "topn", "exclude", "allow", "exact", "ignore_unknown", "restrict_vocab", "min_score", "where", "with_attributes", "with_all_attributes", "exclude_sets", "allow_sets", "strategy", "group_by", "group_size", "diversity", "offset", "version", "allow_partial", "strictness", "where_json", "metric", "user", "user_weight", "boost", "boost_json", "explain", "optional_exclude_sets", "explained_by", "pin", "now", "keep_inputs", "unranked", "text", "keywords", "keyword_weight", "search", "word_counts")
    class PinEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    POSITIVE_FIELD_NUMBER: _ClassVar[int]
    NEGATIVE_FIELD_NUMBER: _ClassVar[int]
    TOPN_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    ALLOW_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    IGNORE_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    RESTRICT_VOCAB_FIELD_NUMBER: _ClassVar[int]
    MIN_SCORE_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    WITH_ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    WITH_ALL_ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_SETS_FIELD_NUMBER: _ClassVar[int]
    ALLOW_SETS_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    GROUP_BY_FIELD_NUMBER: _ClassVar[int]
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    DIVERSITY_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ALLOW_PARTIAL_FIELD_NUMBER: _ClassVar[int]
    STRICTNESS_FIELD_NUMBER: _ClassVar[int]
    WHERE_JSON_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    USER_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    BOOST_FIELD_NUMBER: _ClassVar[int]
    BOOST_JSON_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_EXCLUDE_SETS_FIELD_NUMBER: _ClassVar[int]
    EXPLAINED_BY_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    NOW_FIELD_NUMBER: _ClassVar[int]
    KEEP_INPUTS_FIELD_NUMBER: _ClassVar[int]
    UNRANKED_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    KEYWORDS_FIELD_NUMBER: _ClassVar[int]
    KEYWORD_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    WORD_COUNTS_FIELD_NUMBER: _ClassVar[int]
    positive: _containers.RepeatedCompositeFieldContainer[Input]
    negative: _containers.RepeatedCompositeFieldContainer[Input]
    topn: int
    exclude: _containers.RepeatedScalarFieldContainer[str]
    allow: KeyList
    exact: bool
    ignore_unknown: bool
    restrict_vocab: int
    min_score: float
    where: _struct_pb2.Struct
    with_attributes: _containers.RepeatedScalarFieldContainer[str]
    with_all_attributes: bool
    exclude_sets: _containers.RepeatedScalarFieldContainer[str]
    allow_sets: _containers.RepeatedScalarFieldContainer[str]
    strategy: Strategy
    group_by: str
    group_size: int
    diversity: float
    offset: int
    version: str
    allow_partial: bool
    strictness: float
    where_json: str
    metric: str
    user: str
    user_weight: float
    boost: _struct_pb2.Struct
    boost_json: str
    explain: bool
    optional_exclude_sets: _containers.RepeatedScalarFieldContainer[str]
    explained_by: _containers.RepeatedCompositeFieldContainer[Input]
    pin: _containers.ScalarMap[str, int]
    now: _struct_pb2.Value
    keep_inputs: bool
    unranked: bool
    text: str
    keywords: str
    keyword_weight: float
    search: str
    word_counts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, positive: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., negative: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., topn: _Optional[int] = ..., exclude: _Optional[_Iterable[str]] = ..., allow: _Optional[_Union[KeyList, _Mapping]] = ..., exact: bool = ..., ignore_unknown: bool = ..., restrict_vocab: _Optional[int] = ..., min_score: _Optional[float] = ..., where: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., with_attributes: _Optional[_Iterable[str]] = ..., with_all_attributes: bool = ..., exclude_sets: _Optional[_Iterable[str]] = ..., allow_sets: _Optional[_Iterable[str]] = ..., strategy: _Optional[_Union[Strategy, str]] = ..., group_by: _Optional[str] = ..., group_size: _Optional[int] = ..., diversity: _Optional[float] = ..., offset: _Optional[int] = ..., version: _Optional[str] = ..., allow_partial: bool = ..., strictness: _Optional[float] = ..., where_json: _Optional[str] = ..., metric: _Optional[str] = ..., user: _Optional[str] = ..., user_weight: _Optional[float] = ..., boost: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., boost_json: _Optional[str] = ..., explain: bool = ..., optional_exclude_sets: _Optional[_Iterable[str]] = ..., explained_by: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., pin: _Optional[_Mapping[str, int]] = ..., now: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., keep_inputs: bool = ..., unranked: bool = ..., text: _Optional[str] = ..., keywords: _Optional[str] = ..., keyword_weight: _Optional[float] = ..., search: _Optional[str] = ..., word_counts: _Optional[_Iterable[int]] = ...) -> None: ...

class Tags(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, values: _Optional[_Iterable[str]] = ...) -> None: ...

class AttributeValue(_message.Message):
    __slots__ = ("text", "integer", "number", "boolean", "tags")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    text: str
    integer: int
    number: float
    boolean: bool
    tags: Tags
    def __init__(self, text: _Optional[str] = ..., integer: _Optional[int] = ..., number: _Optional[float] = ..., boolean: bool = ..., tags: _Optional[_Union[Tags, _Mapping]] = ...) -> None: ...

class Neighbor(_message.Message):
    __slots__ = ("key", "score", "attributes", "similarity", "precise_score", "because")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: AttributeValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AttributeValue, _Mapping]] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    SIMILARITY_FIELD_NUMBER: _ClassVar[int]
    PRECISE_SCORE_FIELD_NUMBER: _ClassVar[int]
    BECAUSE_FIELD_NUMBER: _ClassVar[int]
    key: str
    score: float
    attributes: _containers.MessageMap[str, AttributeValue]
    similarity: float
    precise_score: float
    because: str
    def __init__(self, key: _Optional[str] = ..., score: _Optional[float] = ..., attributes: _Optional[_Mapping[str, AttributeValue]] = ..., similarity: _Optional[float] = ..., precise_score: _Optional[float] = ..., because: _Optional[str] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("neighbors", "exact", "plan", "version", "unknown", "unknown_filtered", "missing_shards", "rows", "explained")
    NEIGHBORS_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_FILTERED_FIELD_NUMBER: _ClassVar[int]
    MISSING_SHARDS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    EXPLAINED_FIELD_NUMBER: _ClassVar[int]
    neighbors: _containers.RepeatedCompositeFieldContainer[Neighbor]
    exact: bool
    plan: str
    version: str
    unknown: _containers.RepeatedScalarFieldContainer[str]
    unknown_filtered: int
    missing_shards: _containers.RepeatedScalarFieldContainer[int]
    rows: bytes
    explained: bool
    def __init__(self, neighbors: _Optional[_Iterable[_Union[Neighbor, _Mapping]]] = ..., exact: bool = ..., plan: _Optional[str] = ..., version: _Optional[str] = ..., unknown: _Optional[_Iterable[str]] = ..., unknown_filtered: _Optional[int] = ..., missing_shards: _Optional[_Iterable[int]] = ..., rows: _Optional[bytes] = ..., explained: bool = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "reason", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    reason: str
    message: str
    def __init__(self, code: _Optional[int] = ..., reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("result", "error")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    result: Result
    error: Error
    def __init__(self, result: _Optional[_Union[Result, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class MostSimilarRequest(_message.Message):
    __slots__ = ("index", "query", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    query: Query
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., query: _Optional[_Union[Query, _Mapping]] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class MostSimilarResponse(_message.Message):
    __slots__ = ("result", "all_fields_known")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    result: Result
    all_fields_known: bool
    def __init__(self, result: _Optional[_Union[Result, _Mapping]] = ..., all_fields_known: bool = ...) -> None: ...

class BatchMostSimilarRequest(_message.Message):
    __slots__ = ("index", "queries", "distinct", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    DISTINCT_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    queries: _containers.RepeatedCompositeFieldContainer[Query]
    distinct: bool
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., queries: _Optional[_Iterable[_Union[Query, _Mapping]]] = ..., distinct: bool = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class BatchMostSimilarResponse(_message.Message):
    __slots__ = ("answers", "all_fields_known")
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    answers: _containers.RepeatedCompositeFieldContainer[Answer]
    all_fields_known: bool
    def __init__(self, answers: _Optional[_Iterable[_Union[Answer, _Mapping]]] = ..., all_fields_known: bool = ...) -> None: ...

class RecommendRequest(_message.Message):
    __slots__ = ("index", "query", "user", "recent", "repeat", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    RECENT_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    query: Query
    user: str
    recent: _containers.RepeatedScalarFieldContainer[str]
    repeat: bool
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., query: _Optional[_Union[Query, _Mapping]] = ..., user: _Optional[str] = ..., recent: _Optional[_Iterable[str]] = ..., repeat: bool = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class RecommendResponse(_message.Message):
    __slots__ = ("result",)
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: Result
    def __init__(self, result: _Optional[_Union[Result, _Mapping]] = ...) -> None: ...

class RecordEventsRequest(_message.Message):
    __slots__ = ("index", "user", "keys", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    user: str
    keys: _containers.RepeatedScalarFieldContainer[str]
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., user: _Optional[str] = ..., keys: _Optional[_Iterable[str]] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class RecordEventsResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetHistoryRequest(_message.Message):
    __slots__ = ("index", "user", "with_model", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    WITH_MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    user: str
    with_model: bool
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., user: _Optional[str] = ..., with_model: bool = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class GetHistoryResponse(_message.Message):
    __slots__ = ("keys", "weights", "fresh", "vector_length", "model")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    VECTOR_LENGTH_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    weights: _containers.RepeatedScalarFieldContainer[float]
    fresh: int
    vector_length: float
    model: str
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., weights: _Optional[_Iterable[float]] = ..., fresh: _Optional[int] = ..., vector_length: _Optional[float] = ..., model: _Optional[str] = ...) -> None: ...

class ForgetUserRequest(_message.Message):
    __slots__ = ("index", "user", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    user: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., user: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class ForgetUserResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = ("index", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class IndexInfo(_message.Message):
    __slots__ = ("name", "version", "created", "source", "count", "dimensions", "kind", "recall_target", "recall", "attributes", "aliases", "precomputed", "notes", "shards", "engine", "metric", "users", "live", "changes", "position", "declared_types", "on_disk", "histories", "keywords", "language", "model", "text_columns")
    class RecallEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class DeclaredTypesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    RECALL_TARGET_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    PRECOMPUTED_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    DECLARED_TYPES_FIELD_NUMBER: _ClassVar[int]
    ON_DISK_FIELD_NUMBER: _ClassVar[int]
    HISTORIES_FIELD_NUMBER: _ClassVar[int]
    KEYWORDS_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    created: str
    source: str
    count: int
    dimensions: int
    kind: str
    recall_target: float
    recall: _containers.ScalarMap[str, float]
    attributes: _containers.ScalarMap[str, str]
    aliases: int
    precomputed: int
    notes: _containers.RepeatedScalarFieldContainer[str]
    shards: int
    engine: str
    metric: str
    users: int
    live: bool
    changes: int
    position: int
    declared_types: _containers.ScalarMap[str, str]
    on_disk: bool
    histories: int
    keywords: _containers.RepeatedScalarFieldContainer[str]
    language: str
    model: str
    text_columns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., created: _Optional[str] = ..., source: _Optional[str] = ..., count: _Optional[int] = ..., dimensions: _Optional[int] = ..., kind: _Optional[str] = ..., recall_target: _Optional[float] = ..., recall: _Optional[_Mapping[str, float]] = ..., attributes: _Optional[_Mapping[str, str]] = ..., aliases: _Optional[int] = ..., precomputed: _Optional[int] = ..., notes: _Optional[_Iterable[str]] = ..., shards: _Optional[int] = ..., engine: _Optional[str] = ..., metric: _Optional[str] = ..., users: _Optional[int] = ..., live: bool = ..., changes: _Optional[int] = ..., position: _Optional[int] = ..., declared_types: _Optional[_Mapping[str, str]] = ..., on_disk: bool = ..., histories: _Optional[int] = ..., keywords: _Optional[_Iterable[str]] = ..., language: _Optional[str] = ..., model: _Optional[str] = ..., text_columns: _Optional[_Iterable[str]] = ...) -> None: ...

class GetInfoResponse(_message.Message):
    __slots__ = ("info", "workers", "worker", "http_port", "all_fields_known")
    INFO_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    HTTP_PORT_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    info: IndexInfo
    workers: int
    worker: int
    http_port: int
    all_fields_known: bool
    def __init__(self, info: _Optional[_Union[IndexInfo, _Mapping]] = ..., workers: _Optional[int] = ..., worker: _Optional[int] = ..., http_port: _Optional[int] = ..., all_fields_known: bool = ...) -> None: ...

class GetVectorsRequest(_message.Message):
    __slots__ = ("index", "keys", "keys_only", "version", "users", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    KEYS_ONLY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    keys: _containers.RepeatedScalarFieldContainer[str]
    keys_only: bool
    version: str
    users: bool
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., keys: _Optional[_Iterable[str]] = ..., keys_only: bool = ..., version: _Optional[str] = ..., users: bool = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class GetVectorsResponse(_message.Message):
    __slots__ = ("rows", "keys", "unit_vectors", "norms", "dimensions", "version", "vectors", "all_fields_known")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    UNIT_VECTORS_FIELD_NUMBER: _ClassVar[int]
    NORMS_FIELD_NUMBER: _ClassVar[int]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedScalarFieldContainer[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    unit_vectors: bytes
    norms: _containers.RepeatedScalarFieldContainer[float]
    dimensions: int
    version: str
    vectors: bytes
    all_fields_known: bool
    def __init__(self, rows: _Optional[_Iterable[int]] = ..., keys: _Optional[_Iterable[str]] = ..., unit_vectors: _Optional[bytes] = ..., norms: _Optional[_Iterable[float]] = ..., dimensions: _Optional[int] = ..., version: _Optional[str] = ..., vectors: _Optional[bytes] = ..., all_fields_known: bool = ...) -> None: ...

class GetMeanVectorsRequest(_message.Message):
    __slots__ = ("index", "lists", "original_lengths", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LISTS_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    lists: _containers.RepeatedCompositeFieldContainer[KeyList]
    original_lengths: bool
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., lists: _Optional[_Iterable[_Union[KeyList, _Mapping]]] = ..., original_lengths: bool = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class GetMeanVectorsResponse(_message.Message):
    __slots__ = ("vectors", "counts", "dimensions", "version", "all_fields_known")
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    vectors: bytes
    counts: _containers.RepeatedScalarFieldContainer[int]
    dimensions: int
    version: str
    all_fields_known: bool
    def __init__(self, vectors: _Optional[bytes] = ..., counts: _Optional[_Iterable[int]] = ..., dimensions: _Optional[int] = ..., version: _Optional[str] = ..., all_fields_known: bool = ...) -> None: ...

class EmbedTextsRequest(_message.Message):
    __slots__ = ("index", "texts", "documents", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    texts: _containers.RepeatedScalarFieldContainer[str]
    documents: bool
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., texts: _Optional[_Iterable[str]] = ..., documents: bool = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class EmbedTextsResponse(_message.Message):
    __slots__ = ("vectors", "dimensions", "version")
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    vectors: bytes
    dimensions: int
    version: str
    def __init__(self, vectors: _Optional[bytes] = ..., dimensions: _Optional[int] = ..., version: _Optional[str] = ...) -> None: ...

class GetScoresRequest(_message.Message):
    __slots__ = ("index", "input", "keys", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    input: Input
    keys: KeyList
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., input: _Optional[_Union[Input, _Mapping]] = ..., keys: _Optional[_Union[KeyList, _Mapping]] = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class GetScoresResponse(_message.Message):
    __slots__ = ("scores", "rows", "all_fields_known")
    SCORES_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    scores: bytes
    rows: bytes
    all_fields_known: bool
    def __init__(self, scores: _Optional[bytes] = ..., rows: _Optional[bytes] = ..., all_fields_known: bool = ...) -> None: ...

class ListCloserRequest(_message.Message):
    __slots__ = ("index", "input", "than", "score", "count_only", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    THAN_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    COUNT_ONLY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    input: Input
    than: str
    score: float
    count_only: bool
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., input: _Optional[_Union[Input, _Mapping]] = ..., than: _Optional[str] = ..., score: _Optional[float] = ..., count_only: bool = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class ListCloserResponse(_message.Message):
    __slots__ = ("count", "keys", "all_fields_known")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    count: int
    keys: _containers.RepeatedScalarFieldContainer[str]
    all_fields_known: bool
    def __init__(self, count: _Optional[int] = ..., keys: _Optional[_Iterable[str]] = ..., all_fields_known: bool = ...) -> None: ...

class ListKeysRequest(_message.Message):
    __slots__ = ("index", "start", "limit", "version", "users", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    start: int
    limit: int
    version: str
    users: bool
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., start: _Optional[int] = ..., limit: _Optional[int] = ..., version: _Optional[str] = ..., users: bool = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class ListKeysResponse(_message.Message):
    __slots__ = ("keys", "version", "position", "cursor", "all_fields_known")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    version: str
    position: int
    cursor: str
    all_fields_known: bool
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., version: _Optional[str] = ..., position: _Optional[int] = ..., cursor: _Optional[str] = ..., all_fields_known: bool = ...) -> None: ...

class UpdateSetRequest(_message.Message):
    __slots__ = ("index", "name", "action", "add", "remove", "ttl", "keep_last", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    KEEP_LAST_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    name: str
    action: SetAction
    add: _containers.RepeatedScalarFieldContainer[str]
    remove: _containers.RepeatedScalarFieldContainer[str]
    ttl: float
    keep_last: int
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., name: _Optional[str] = ..., action: _Optional[_Union[SetAction, str]] = ..., add: _Optional[_Iterable[str]] = ..., remove: _Optional[_Iterable[str]] = ..., ttl: _Optional[float] = ..., keep_last: _Optional[int] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class UpdateSetResponse(_message.Message):
    __slots__ = ("size", "all_fields_known")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    size: int
    all_fields_known: bool
    def __init__(self, size: _Optional[int] = ..., all_fields_known: bool = ...) -> None: ...

class ListSetsRequest(_message.Message):
    __slots__ = ("index", "prefix", "limit", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    prefix: str
    limit: int
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., prefix: _Optional[str] = ..., limit: _Optional[int] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class ListSetsResponse(_message.Message):
    __slots__ = ("sizes", "all_fields_known")
    class SizesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    SIZES_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.ScalarMap[str, int]
    all_fields_known: bool
    def __init__(self, sizes: _Optional[_Mapping[str, int]] = ..., all_fields_known: bool = ...) -> None: ...

class GetSetRequest(_message.Message):
    __slots__ = ("index", "name", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    name: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., name: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class GetSetResponse(_message.Message):
    __slots__ = ("keys", "all_fields_known")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    all_fields_known: bool
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., all_fields_known: bool = ...) -> None: ...

class Attributes(_message.Message):
    __slots__ = ("values",)
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: AttributeValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AttributeValue, _Mapping]] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.MessageMap[str, AttributeValue]
    def __init__(self, values: _Optional[_Mapping[str, AttributeValue]] = ...) -> None: ...

class Item(_message.Message):
    __slots__ = ("key", "vector", "attributes")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VECTOR_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    key: str
    vector: Vector
    attributes: Attributes
    def __init__(self, key: _Optional[str] = ..., vector: _Optional[_Union[Vector, _Mapping]] = ..., attributes: _Optional[_Union[Attributes, _Mapping]] = ...) -> None: ...

class UpsertItemsRequest(_message.Message):
    __slots__ = ("index", "items", "write_id", "version", "types", "forgotten", "vacant_at", "space", "read_at", "at_position", "min_position")
    class TypesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    FORGOTTEN_FIELD_NUMBER: _ClassVar[int]
    VACANT_AT_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    READ_AT_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    items: _containers.RepeatedCompositeFieldContainer[Item]
    write_id: str
    version: str
    types: _containers.ScalarMap[str, str]
    forgotten: _containers.RepeatedScalarFieldContainer[str]
    vacant_at: int
    space: str
    read_at: int
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., write_id: _Optional[str] = ..., version: _Optional[str] = ..., types: _Optional[_Mapping[str, str]] = ..., forgotten: _Optional[_Iterable[str]] = ..., vacant_at: _Optional[int] = ..., space: _Optional[str] = ..., read_at: _Optional[int] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class UpsertItemsResponse(_message.Message):
    __slots__ = ("count", "position", "space", "all_fields_known")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    count: int
    position: int
    space: str
    all_fields_known: bool
    def __init__(self, count: _Optional[int] = ..., position: _Optional[int] = ..., space: _Optional[str] = ..., all_fields_known: bool = ...) -> None: ...

class UpdateAttributesRequest(_message.Message):
    __slots__ = ("index", "items", "write_id", "version", "types", "forgotten", "vacant_at", "read_at", "at_position", "min_position")
    class TypesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    FORGOTTEN_FIELD_NUMBER: _ClassVar[int]
    VACANT_AT_FIELD_NUMBER: _ClassVar[int]
    READ_AT_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    items: _containers.RepeatedCompositeFieldContainer[Item]
    write_id: str
    version: str
    types: _containers.ScalarMap[str, str]
    forgotten: _containers.RepeatedScalarFieldContainer[str]
    vacant_at: int
    read_at: int
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., write_id: _Optional[str] = ..., version: _Optional[str] = ..., types: _Optional[_Mapping[str, str]] = ..., forgotten: _Optional[_Iterable[str]] = ..., vacant_at: _Optional[int] = ..., read_at: _Optional[int] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class UpdateAttributesResponse(_message.Message):
    __slots__ = ("count", "position", "all_fields_known")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    count: int
    position: int
    all_fields_known: bool
    def __init__(self, count: _Optional[int] = ..., position: _Optional[int] = ..., all_fields_known: bool = ...) -> None: ...

class DeleteItemsRequest(_message.Message):
    __slots__ = ("index", "keys", "write_id", "absent", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    keys: _containers.RepeatedScalarFieldContainer[str]
    write_id: str
    absent: int
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., keys: _Optional[_Iterable[str]] = ..., write_id: _Optional[str] = ..., absent: _Optional[int] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class DeleteItemsResponse(_message.Message):
    __slots__ = ("count", "position", "all_fields_known")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    count: int
    position: int
    all_fields_known: bool
    def __init__(self, count: _Optional[int] = ..., position: _Optional[int] = ..., all_fields_known: bool = ...) -> None: ...

class DeleteMatchingRequest(_message.Message):
    __slots__ = ("index", "where", "where_json", "version", "write_id", "matched", "matched_at", "hold_seconds", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    WHERE_JSON_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WRITE_ID_FIELD_NUMBER: _ClassVar[int]
    MATCHED_FIELD_NUMBER: _ClassVar[int]
    MATCHED_AT_FIELD_NUMBER: _ClassVar[int]
    HOLD_SECONDS_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    where: _struct_pb2.Struct
    where_json: str
    version: str
    write_id: str
    matched: _containers.RepeatedScalarFieldContainer[str]
    matched_at: int
    hold_seconds: float
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., where: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., where_json: _Optional[str] = ..., version: _Optional[str] = ..., write_id: _Optional[str] = ..., matched: _Optional[_Iterable[str]] = ..., matched_at: _Optional[int] = ..., hold_seconds: _Optional[float] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class DeleteMatchingResponse(_message.Message):
    __slots__ = ("count", "position", "all_fields_known")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    count: int
    position: int
    all_fields_known: bool
    def __init__(self, count: _Optional[int] = ..., position: _Optional[int] = ..., all_fields_known: bool = ...) -> None: ...

class CountItemsRequest(_message.Message):
    __slots__ = ("index", "where", "where_json", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    WHERE_JSON_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    where: _struct_pb2.Struct
    where_json: str
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., where: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., where_json: _Optional[str] = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class CountItemsResponse(_message.Message):
    __slots__ = ("count", "version", "position", "all_fields_known")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    count: int
    version: str
    position: int
    all_fields_known: bool
    def __init__(self, count: _Optional[int] = ..., version: _Optional[str] = ..., position: _Optional[int] = ..., all_fields_known: bool = ...) -> None: ...

class GetFacetsRequest(_message.Message):
    __slots__ = ("index", "where", "where_json", "version", "name", "limit", "offset", "among", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    WHERE_JSON_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    AMONG_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    where: _struct_pb2.Struct
    where_json: str
    version: str
    name: str
    limit: int
    offset: int
    among: _containers.RepeatedCompositeFieldContainer[AttributeValue]
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., where: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., where_json: _Optional[str] = ..., version: _Optional[str] = ..., name: _Optional[str] = ..., limit: _Optional[int] = ..., offset: _Optional[int] = ..., among: _Optional[_Iterable[_Union[AttributeValue, _Mapping]]] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class Facet(_message.Message):
    __slots__ = ("value", "count")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    value: AttributeValue
    count: int
    def __init__(self, value: _Optional[_Union[AttributeValue, _Mapping]] = ..., count: _Optional[int] = ...) -> None: ...

class GetFacetsResponse(_message.Message):
    __slots__ = ("facets", "version", "position", "all_fields_known")
    FACETS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    facets: _containers.RepeatedCompositeFieldContainer[Facet]
    version: str
    position: int
    all_fields_known: bool
    def __init__(self, facets: _Optional[_Iterable[_Union[Facet, _Mapping]]] = ..., version: _Optional[str] = ..., position: _Optional[int] = ..., all_fields_known: bool = ...) -> None: ...

class ListItemsRequest(_message.Message):
    __slots__ = ("index", "where", "where_json", "version", "cursor", "limit", "keys_only", "with_vectors", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    WHERE_JSON_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    KEYS_ONLY_FIELD_NUMBER: _ClassVar[int]
    WITH_VECTORS_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    where: _struct_pb2.Struct
    where_json: str
    version: str
    cursor: str
    limit: int
    keys_only: bool
    with_vectors: bool
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., where: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., where_json: _Optional[str] = ..., version: _Optional[str] = ..., cursor: _Optional[str] = ..., limit: _Optional[int] = ..., keys_only: bool = ..., with_vectors: bool = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class ListItemsResponse(_message.Message):
    __slots__ = ("keys", "version", "position", "attributes", "cursor", "vectors", "dimensions", "ordinals", "all_fields_known")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    ORDINALS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    version: str
    position: int
    attributes: _containers.RepeatedCompositeFieldContainer[Attributes]
    cursor: str
    vectors: bytes
    dimensions: int
    ordinals: bytes
    all_fields_known: bool
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., version: _Optional[str] = ..., position: _Optional[int] = ..., attributes: _Optional[_Iterable[_Union[Attributes, _Mapping]]] = ..., cursor: _Optional[str] = ..., vectors: _Optional[bytes] = ..., dimensions: _Optional[int] = ..., ordinals: _Optional[bytes] = ..., all_fields_known: bool = ...) -> None: ...

class GetAttributesRequest(_message.Message):
    __slots__ = ("index", "keys", "names", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    keys: _containers.RepeatedScalarFieldContainer[str]
    names: _containers.RepeatedScalarFieldContainer[str]
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., keys: _Optional[_Iterable[str]] = ..., names: _Optional[_Iterable[str]] = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class GetAttributesResponse(_message.Message):
    __slots__ = ("items", "version", "all_fields_known")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Attributes]
    version: str
    all_fields_known: bool
    def __init__(self, items: _Optional[_Iterable[_Union[Attributes, _Mapping]]] = ..., version: _Optional[str] = ..., all_fields_known: bool = ...) -> None: ...

class CountWordsRequest(_message.Message):
    __slots__ = ("index", "keywords", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    KEYWORDS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    keywords: _containers.RepeatedScalarFieldContainer[str]
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., keywords: _Optional[_Iterable[str]] = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class CountWordsResponse(_message.Message):
    __slots__ = ("counts", "ends", "keys")
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    counts: _containers.RepeatedScalarFieldContainer[int]
    ends: _containers.RepeatedScalarFieldContainer[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, counts: _Optional[_Iterable[int]] = ..., ends: _Optional[_Iterable[int]] = ..., keys: _Optional[_Iterable[str]] = ...) -> None: ...

class CountRowsRequest(_message.Message):
    __slots__ = ("index", "before", "version", "attributes", "ignoring", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    IGNORING_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    before: _containers.RepeatedScalarFieldContainer[int]
    version: str
    attributes: _containers.RepeatedScalarFieldContainer[str]
    ignoring: _containers.RepeatedScalarFieldContainer[str]
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., before: _Optional[_Iterable[int]] = ..., version: _Optional[str] = ..., attributes: _Optional[_Iterable[str]] = ..., ignoring: _Optional[_Iterable[str]] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class CountRowsResponse(_message.Message):
    __slots__ = ("counts", "position", "changes", "attributes", "declared_types", "vacant", "all_fields_known")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class DeclaredTypesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    DECLARED_TYPES_FIELD_NUMBER: _ClassVar[int]
    VACANT_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    counts: _containers.RepeatedScalarFieldContainer[int]
    position: int
    changes: int
    attributes: _containers.ScalarMap[str, str]
    declared_types: _containers.ScalarMap[str, str]
    vacant: _containers.RepeatedScalarFieldContainer[str]
    all_fields_known: bool
    def __init__(self, counts: _Optional[_Iterable[int]] = ..., position: _Optional[int] = ..., changes: _Optional[int] = ..., attributes: _Optional[_Mapping[str, str]] = ..., declared_types: _Optional[_Mapping[str, str]] = ..., vacant: _Optional[_Iterable[str]] = ..., all_fields_known: bool = ...) -> None: ...

class FindKeysRequest(_message.Message):
    __slots__ = ("index", "prefix", "limit", "users", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    prefix: str
    limit: int
    users: bool
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., prefix: _Optional[str] = ..., limit: _Optional[int] = ..., users: bool = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class FindKeysResponse(_message.Message):
    __slots__ = ("keys", "all_fields_known")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    all_fields_known: bool
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., all_fields_known: bool = ...) -> None: ...

class FindItemsRequest(_message.Message):
    __slots__ = ("index", "text", "attributes", "limit", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    text: str
    attributes: _containers.RepeatedScalarFieldContainer[str]
    limit: int
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., text: _Optional[str] = ..., attributes: _Optional[_Iterable[str]] = ..., limit: _Optional[int] = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class FindItemsResponse(_message.Message):
    __slots__ = ("keys", "ranks", "ordinals")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    ORDINALS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    ranks: _containers.RepeatedScalarFieldContainer[int]
    ordinals: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., ranks: _Optional[_Iterable[int]] = ..., ordinals: _Optional[_Iterable[int]] = ...) -> None: ...

class SummariseAttributeRequest(_message.Message):
    __slots__ = ("index", "name", "limit", "version", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    name: str
    limit: int
    version: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., name: _Optional[str] = ..., limit: _Optional[int] = ..., version: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class ValueCount(_message.Message):
    __slots__ = ("value", "count")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    value: str
    count: int
    def __init__(self, value: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class SummariseAttributeResponse(_message.Message):
    __slots__ = ("lowest", "highest", "values", "has_more", "all_fields_known")
    LOWEST_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    HAS_MORE_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    lowest: float
    highest: float
    values: _containers.RepeatedCompositeFieldContainer[ValueCount]
    has_more: bool
    all_fields_known: bool
    def __init__(self, lowest: _Optional[float] = ..., highest: _Optional[float] = ..., values: _Optional[_Iterable[_Union[ValueCount, _Mapping]]] = ..., has_more: bool = ..., all_fields_known: bool = ...) -> None: ...

class ListIndexesRequest(_message.Message):
    __slots__ = ("index", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class ListIndexesResponse(_message.Message):
    __slots__ = ("names", "all_fields_known")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    all_fields_known: bool
    def __init__(self, names: _Optional[_Iterable[str]] = ..., all_fields_known: bool = ...) -> None: ...

class GetAccessRequest(_message.Message):
    __slots__ = ("index", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class GetAccessResponse(_message.Message):
    __slots__ = ("may_write", "all_fields_known")
    MAY_WRITE_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    may_write: bool
    all_fields_known: bool
    def __init__(self, may_write: bool = ..., all_fields_known: bool = ...) -> None: ...

class GetStatisticsRequest(_message.Message):
    __slots__ = ("index", "at_position", "min_position")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    AT_POSITION_FIELD_NUMBER: _ClassVar[int]
    MIN_POSITION_FIELD_NUMBER: _ClassVar[int]
    index: str
    at_position: int
    min_position: int
    def __init__(self, index: _Optional[str] = ..., at_position: _Optional[int] = ..., min_position: _Optional[int] = ...) -> None: ...

class ShardServer(_message.Message):
    __slots__ = ("shard", "address", "version", "fault")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    shard: int
    address: str
    version: str
    fault: str
    def __init__(self, shard: _Optional[int] = ..., address: _Optional[str] = ..., version: _Optional[str] = ..., fault: _Optional[str] = ...) -> None: ...

class GetStatisticsResponse(_message.Message):
    __slots__ = ("end_time", "interval", "calls", "errors", "median", "p99", "recall_sum", "recall_samples", "workers", "shard_servers", "all_fields_known")
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    MEDIAN_FIELD_NUMBER: _ClassVar[int]
    P99_FIELD_NUMBER: _ClassVar[int]
    RECALL_SUM_FIELD_NUMBER: _ClassVar[int]
    RECALL_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    SHARD_SERVERS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELDS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    end_time: float
    interval: float
    calls: _containers.RepeatedScalarFieldContainer[float]
    errors: _containers.RepeatedScalarFieldContainer[float]
    median: _containers.RepeatedScalarFieldContainer[float]
    p99: _containers.RepeatedScalarFieldContainer[float]
    recall_sum: _containers.RepeatedScalarFieldContainer[float]
    recall_samples: _containers.RepeatedScalarFieldContainer[float]
    workers: int
    shard_servers: _containers.RepeatedCompositeFieldContainer[ShardServer]
    all_fields_known: bool
    def __init__(self, end_time: _Optional[float] = ..., interval: _Optional[float] = ..., calls: _Optional[_Iterable[float]] = ..., errors: _Optional[_Iterable[float]] = ..., median: _Optional[_Iterable[float]] = ..., p99: _Optional[_Iterable[float]] = ..., recall_sum: _Optional[_Iterable[float]] = ..., recall_samples: _Optional[_Iterable[float]] = ..., workers: _Optional[int] = ..., shard_servers: _Optional[_Iterable[_Union[ShardServer, _Mapping]]] = ..., all_fields_known: bool = ...) -> None: ...
