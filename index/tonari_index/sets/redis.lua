-- Every use of the key sets in Redis. A script runs alone and is logged as one transaction, so a
-- change is atomic and a read sees one revision. Everyone else waits for it, so a large set is read
-- and replaced a piece at a time. Lists go both ways as JSON, which Python handles far faster.

-- A hash from each set's name to "FORMAT STAMP CHANGES SIZE [DUE]", and the names by that time at
-- which their next key expires.
local heads, dues = KEYS[1], KEYS[2]
-- One set's keys, its log, the order in which the keys came, and their times of expiry.
local members, log, ages, expiries = KEYS[3], KEYS[4], KEYS[5], KEYS[6]
-- The keys that are being gathered to replace it, and their order.
local staged, staged_ages = KEYS[7], KEYS[8]
-- The queues of the backups that are reading the sets just now. dumps/redis.lua describes them.
local queues = KEYS[9]
-- The place by which the index knows this store, or else that it has moved.
local mark = KEYS[10]
local action, name, new_stamp = ARGV[1], ARGV[2], ARGV[3]
local max_logged, small = tonumber(ARGV[4]), tonumber(ARGV[5])
local given = { unpack(ARGV, 6) }
local FORMAT, EXPIRING = "1", "2"

local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function is_due(head)
    local due = head:match("^2 %S+ %d+ %d+ (%d+)$")
    return due and tonumber(due) <= now
end

if action == "scan heads" then
    local found = redis.call("HSCAN", heads, given[1], "COUNT", given[2], "MATCH", name)
    for at = 2, #found[2], 2 do
        if is_due(found[2][at]) then found[2][at] = "" end
    end
    return { "piece", found[1], cjson.encode(found[2]) }
elseif action == "scan keys" or action == "scan ages" then
    local command, key = "SSCAN", members
    if action == "scan ages" then command, key = "ZSCAN", ages end
    local found = redis.call(command, key, given[1], "COUNT", given[2])
    return { "piece", found[1], cjson.encode(found[2]) }
end

local head = redis.call("HGET", heads, name)
local format, stamp, changes, size
if head then
    format = head:match("^%S+")
    if format ~= FORMAT and format ~= EXPIRING then return { "newer" } end
    stamp, changes, size = head:match("^%S+ (%S+) (%d+) (%d+)")
    changes, size = tonumber(changes), tonumber(size)
end

-- Redis may evict any key when it is short of memory. The set would then seem empty, or new.
local headless = not head and redis.call("EXISTS", members, log) > 0
if action == "read" or action == "update" then
    if headless or (head and redis.call("SCARD", members) ~= size) then return { "lost" } end
    if format == EXPIRING and redis.call("EXISTS", expiries) == 0 then return { "lost" } end
end

-- Lua can pass a call only a few thousand arguments.
local function in_pieces(command, key, values)
    local total = 0
    for first = 1, #values, 1000 do
        local last = math.min(first + 999, #values)
        total = total + redis.call(command, key, unpack(values, first, last))
    end
    return total
end

local function add_scored(key, keys, first, step)
    local pairs = {}
    for at, it in ipairs(keys) do
        pairs[2 * at - 1], pairs[2 * at] = string.format("%.0f", first + step * at), it
    end
    in_pieces("ZADD", key, pairs)
end

-- Has each backup read these keys again, or without them the whole set.
local function touch(keys)
    if keys and #keys == 0 then return end
    for _, queue in ipairs(redis.call("SMEMBERS", queues)) do
        redis.call("RPUSHX", queue, cjson.encode({ name, keys }))
    end
end

local function write_head()
    local due = redis.call("ZRANGE", expiries, 0, 0, "WITHSCORES")[2]
    stamp, format = new_stamp, due and EXPIRING or FORMAT
    head = string.format("%s %s %d %d", format, stamp, changes, size)
    if due then head = head .. string.format(" %.0f", due) end
    redis.call("HSET", heads, name, head)
    if due then redis.call("ZADD", dues, due, name) else redis.call("ZREM", dues, name) end
end

local function drop()
    redis.call("UNLINK", members, log, ages, expiries)
    redis.call("HDEL", heads, name)
    redis.call("ZREM", dues, name)
    head = false
    touch()
end

-- An entry of the log is the stamp that it follows, then + or -, then a key.
local entries = {}
local function apply(command, sign, keys)
    for _, key in ipairs(keys) do
        if redis.call(command, members, key) == 1 then
            entries[#entries + 1] = (stamp or "") .. sign .. key
        end
    end
end

local function remove_keys(keys)
    apply("SREM", "-", keys)
    in_pieces("ZREM", ages, keys)
    in_pieces("ZREM", expiries, keys)
    touch(keys)
end

local function write_log()
    changes, size = changes + #entries, redis.call("SCARD", members)
    if #entries > max_logged or size <= small then
        redis.call("UNLINK", log)
    else
        in_pieces("RPUSH", log, entries)
        redis.call("LTRIM", log, -max_logged, -1)
    end
    write_head()
end

-- A piece that is being staged has the stamp of a change that is still to come.
if head and is_due(head) and action ~= "stage" then
    remove_keys(redis.call("ZRANGEBYSCORE", expiries, "-inf", now))
    if redis.call("SCARD", members) == 0 then drop() end
    -- A change logs these with its own.
    if head and action ~= "update" then write_log() end
end

if action == "read" then
    if not head then return { "unknown" } end
    local function reply(kind, found) return { kind, stamp, changes, size, cjson.encode(found) } end
    local known, behind, most = given[1], changes - tonumber(given[2]), tonumber(given[3])
    if known == stamp then return reply("log", {}) end
    if known ~= "" and behind > 0 and behind <= redis.call("LLEN", log) then
        local logged = redis.call("LRANGE", log, -behind, -1)
        if logged[1]:sub(1, #known) == known then return reply("log", logged) end
    end
    if size > most then return reply("large", {}) end
    return reply("whole", redis.call("SMEMBERS", members))
end

if action == "stage" then
    local keys = cjson.decode(given[1])
    local added = in_pieces("SADD", staged, keys)
    add_scored(staged_ages, keys, tonumber(given[3]), 1)
    redis.call("EXPIRE", staged, given[2])
    redis.call("EXPIRE", staged_ages, given[2])
    return { "done", added }
end

local place = redis.call("GET", mark) or ""
if place:match("^moved to ") then return { "moved", place } end

local may_create, staged_size = given[1] == "1", tonumber(given[2])
local ttl, keep_last, swept = tonumber(given[3]), tonumber(given[4]), given[5]
local add, remove = cjson.decode(given[6]), cjson.decode(given[7])
if not head and not headless and not may_create then return { "unknown" } end
if redis.call("SCARD", staged) ~= staged_size then return { "interrupted" } end

local function note_ages()
    add_scored(ages, add, redis.call("ZRANGE", ages, -1, -1, "WITHSCORES")[2] or 0, 1)
    if ttl > 0 then
        add_scored(expiries, add, now + math.ceil(ttl * 1000), 0)
    elseif format == EXPIRING then
        in_pieces("ZREM", expiries, add)
    end
end

local function trim()
    -- A stored set may lack some keys' ages, or have those of keys that are gone.
    local agree = redis.call("ZCARD", ages) == redis.call("SCARD", members)
    while keep_last >= 0 and redis.call("SCARD", members) > keep_last do
        if not agree then
            redis.call("ZUNIONSTORE", ages, 2, ages, members, "WEIGHTS", 1, 0)
            redis.call("ZINTERSTORE", ages, 2, ages, members, "WEIGHTS", 1, 0)
        end
        remove_keys(redis.call("ZRANGE", ages, 0, redis.call("SCARD", members) - keep_last - 1))
        agree = false
    end
end

if head and action == "update" then
    apply("SADD", "+", add)
    note_ages()
    touch(add)
    remove_keys(remove)
    trim()
    if #entries == 0 and #add > 0 and (ttl > 0 or format == EXPIRING) then
        -- A renewal needs a new head, and readers can follow that only through the log.
        entries = { stamp .. "-" .. add[1], stamp .. "+" .. add[1] }
    end
    if #entries > 0 then write_log() end
elseif action == "delete" then
    drop()
    size = 0
else
    changes, size = 0, 0
    -- Redis holds only a script's first write to maxmemory, and never an UNLINK. Emptying a set
    -- makes room, so that is let through.
    if not head or #add + staged_size > 0 then write_head() end
    redis.call("UNLINK", members, log, ages, expiries)
    for from, to in pairs({ [staged] = members, [staged_ages] = ages }) do
        if redis.call("EXISTS", from) == 1 then
            redis.call("RENAME", from, to)
            redis.call("PERSIST", to)
        end
    end
    in_pieces("SADD", members, add)
    note_ages()
    trim()
    size = redis.call("SCARD", members)
    write_head()
    touch()
end
return { "done", size, redis.call("ZRANGEBYSCORE", dues, "-inf", now, "LIMIT", 0, swept) }
