-- The log of changes in Redis. A script runs alone, so each use is atomic.

-- A hash of the head's fields; a stream of entries, each under its start and then "-1"; and those
-- starts, in 16 digits so that they sort, by their times and by the bytes that were logged before.
local head, entries, times, offsets = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local action = ARGV[1]
local FIELDS = { "id", "version", "position", "stamp", "trimmed" }

local function field(name) return redis.call("HGET", head, name) or "" end

if action == "read" then
    local found, from, left = {}, ARGV[2] .. "-1", tonumber(ARGV[3])
    while left > 0 and #found < 1000 do
        local first = redis.call("XRANGE", entries, from, "+", "COUNT", 1)[1]
        if not first then break end
        found[#found + 1] = first[2][2]
        from, left = first[1]:match("^%d+") .. "-2", left - #first[2][2]
    end
    return found
end

if action == "declare" then
    local most = tonumber(ARGV[3])
    if most >= 0 and (tonumber(field("position")) or 0) > most then return false end
    redis.call("HSET", head, "version", ARGV[2])
    return redis.call("HMGET", head, unpack(FIELDS))
end

-- Redis holds only a script's first write to maxmemory, and never a removal. What follows this
-- makes room, so it has to work in a Redis that is full.
local function pass_maxmemory() redis.call("ZREM", offsets, "") end

-- Measures the entries that are new since the last call. Gives nothing until it has done them all.
if action == "first within" then
    pass_maxmemory()
    local last, left = redis.call("ZRANGE", offsets, -1, -1)[1], tonumber(ARGV[3])
    local from = last and string.format("%.0f-2", last) or "-"
    local total = tonumber(field("measured")) or 0
    for _ = 1, 1000 do
        local first = redis.call("XRANGE", entries, from, "+", "COUNT", 1)[1]
        if not first then
            local least = string.format("%.0f", total - ARGV[2])
            local found = redis.call("ZRANGEBYSCORE", offsets, least, "+inf", "LIMIT", 0, 1)
            return tonumber(found[1] or field("position")) or 0
        end
        local start, size = first[1]:match("^%d+"), #first[2][2]
        redis.call("ZADD", offsets, string.format("%.0f", total), string.format("%016.0f", start))
        from, total, left = start .. "-2", total + size, left - size
        redis.call("HSET", head, "measured", string.format("%.0f", total))
        if left <= 0 then break end
    end
    return false
end

if action == "trim" then
    pass_maxmemory()
    local position, dropped = tonumber(ARGV[2]), 0
    if position > (tonumber(field("trimmed")) or 0) then
        redis.call("HSET", head, "trimmed", ARGV[2])
    end
    for _, start in ipairs(redis.call("ZRANGE", times, 0, 199)) do
        if tonumber(start) >= position then break end
        redis.call("XDEL", entries, string.format("%.0f-1", start))
        redis.call("ZREM", offsets, start)
        dropped = dropped + redis.call("ZREM", times, start)
    end
    return dropped
end

local function add(start, entry)
    -- First, since Redis holds only a script's first write to maxmemory.
    redis.call("XADD", entries, start .. "-1", "entry", entry)
    local clock, last = redis.call("TIME"), redis.call("ZRANGE", times, -1, -1, "WITHSCORES")[2]
    -- The times must keep the log's order, though the clock be set back.
    local now = math.max(clock[1] + clock[2] / 1e6, tonumber(last or 0))
    redis.call("ZADD", times, string.format("%.6f", now), string.format("%016.0f", start))
end

-- Takes the fields from the arguments, from `first` on. A trim may have come since they were read.
local function write_head(first)
    local trimmed = field("trimmed")
    for at, name in ipairs(FIELDS) do redis.call("HSET", head, name, ARGV[first + at - 1]) end
    if (tonumber(trimmed) or 0) > tonumber(ARGV[first + 4]) then
        redis.call("HSET", head, "trimmed", trimmed)
    end
end

local is_evicted = (tonumber(field("position")) or 0) > (tonumber(field("trimmed")) or 0)
    and redis.call("EXISTS", entries) == 0

if action == "rewrite" then
    local id, stamp = field("id"), field("stamp")
    if is_evicted then id, stamp = "", "" end
    if id ~= ARGV[2] or stamp ~= ARGV[3] then return false end
    if ARGV[4] == "1" then redis.call("UNLINK", head, entries, times, offsets) end
    for at = 10, #ARGV, 2 do add(ARGV[at], ARGV[at + 1]) end
    write_head(5)
    return 1
end

-- The name of a write that the others are to wait for, and that of this one.
local hold, write = KEYS[5], KEYS[6]
local holder = redis.call("GET", hold)
local must_wait = holder and holder ~= write

if action == "hold" then
    return not must_wait and redis.call("SET", hold, write, "PX", ARGV[2])
end

local version, stamp, start, items, remembered, entry = unpack(ARGV, 2, 7)
local earlier = remembered ~= "0" and redis.call("GET", write)
if earlier then return earlier end
if must_wait then return false end
if is_evicted or field("version") ~= version or field("stamp") ~= stamp then return false end

if entry ~= "" then
    add(start, entry)
    write_head(8)
end
if holder then redis.call("DEL", hold) end
local written = items .. " " .. ARGV[10]
if remembered ~= "0" then redis.call("SET", write, written, "EX", remembered) end
return written
