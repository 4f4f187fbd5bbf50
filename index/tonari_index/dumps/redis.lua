-- Dumps of an index in Redis. Everyone waits for a script, so no step reads or loads much.
--
-- A dump has a queue of what it has yet to read: [NAME] for a whole set, [NAME, KEYS], or
-- [DIGEST, "user"]. While the queue exists, each change to a set or a user adds to it. So when it
-- runs out, all that has been read is as it is at that moment. Its first element has been read
-- already, and only keeps the list in being.

local heads, dues, queues, queue, log_head, entries, times = unpack(KEYS)
local action, prefix, seconds = ARGV[1], ARGV[2], ARGV[3]
local given = {}
for at = 4, #ARGV do given[at - 3] = ARGV[at] end

local function own(part, name) return prefix .. ":" .. part .. ":" .. name end

if action == "entries" then
    local found, from, left = {}, given[1] .. "-1", tonumber(given[2])
    while left > 0 and #found < 1000 do
        local first = redis.call("XRANGE", entries, from, "+", "COUNT", 1)[1]
        if not first then break end
        local start, entry = first[1]:match("^%d+"), first[2][2]
        local time = redis.call("ZSCORE", times, string.format("%016.0f", start))
        found[#found + 1] = { start, time or "0", entry }
        from, left = start .. "-2", left - #entry
    end
    return found
elseif action == "add entries" then
    for at = 1, #given, 3 do
        redis.call("XADD", entries, given[at] .. "-1", "entry", given[at + 2])
        redis.call("ZADD", times, given[at + 1], string.format("%016.0f", given[at]))
    end
    return true
elseif action == "set head" then
    return redis.call("HSET", log_head, unpack(given))
elseif action == "add sets" then
    for _, piece in ipairs(cjson.decode(given[1])) do
        local name, age, keys, expiries = unpack(piece)
        for at, key in ipairs(keys) do
            redis.call("SADD", own("keys", name), key)
            redis.call("ZADD", own("ages", name), age + at, key)
            if expiries[at] ~= "0" then redis.call("ZADD", own("expiries", name), expiries[at], key) end
        end
        local due = redis.call("ZRANGE", own("expiries", name), 0, 0, "WITHSCORES")[2]
        local head = string.format("%s 0 %d", given[2], age + #keys)
        head = due and string.format("2 %s %.0f", head, due) or "1 " .. head
        redis.call("HSET", heads, name, head)
        if due then redis.call("ZADD", dues, due, name) end
    end
    return true
end

-- Redis holds only a script's first write to maxmemory, and a full one must still be backed up.
redis.call("EXPIRE", queues, seconds)
if action == "begin" then
    for _, it in ipairs(redis.call("SMEMBERS", queues)) do
        if redis.call("EXISTS", it) == 0 then redis.call("SREM", queues, it) end
    end
    redis.call("RPUSH", queue, "")
    redis.call("SADD", queues, queue)
    redis.call("EXPIRE", queues, seconds)
elseif action == "end" then
    redis.call("UNLINK", queue)
    return redis.call("SREM", queues, queue)
end
if redis.call("EXPIRE", queue, seconds) == 0 or redis.call("SISMEMBER", queues, queue) == 0 then
    return false
end

-- Gives, for each key in turn: the key, its age or false if the set lacks it, and its expiry.
local function states(name, keys)
    local found = {}
    for at, key in ipairs(keys) do
        local is_held = redis.call("SISMEMBER", own("keys", name), key) == 1
        found[3 * at - 2] = key
        found[3 * at - 1] = is_held and (redis.call("ZSCORE", own("ages", name), key) or "0")
        found[3 * at] = redis.call("ZSCORE", own("expiries", name), key) or "0"
    end
    return cjson.encode(found)
end

if action == "queue sets" then
    local found = redis.call("HSCAN", heads, given[1], "COUNT", given[2])
    for at = 1, #found[2], 2 do redis.call("RPUSH", queue, cjson.encode({ found[2][at] })) end
    return { found[1], "" }
elseif action == "scan" then
    local found = redis.call("SSCAN", own("keys", given[3]), given[1], "COUNT", given[2])
    return { found[1], states(given[3], found[2]) }
elseif action == "read" then
    local max_keys, found, users, spent = tonumber(given[1]), {}, {}, 0
    while spent < max_keys do
        local wanted = redis.call("LINDEX", queue, 1)
        if not wanted then break end
        redis.call("LPOP", queue)
        local name, keys = unpack(cjson.decode(wanted))
        if keys == "user" then
            local history = redis.call("HGET", prefix .. ":histories", name) or ""
            local forgets = redis.call("HGET", prefix .. ":forgotten", name) or 0
            users[#users + 1], spent = { name, history, forgets }, spent + 1 + #history / 1000
        else
            local kind, size = "some", redis.call("SCARD", own("keys", name))
            if not keys then
                kind = size > max_keys and "large" or "whole"
                keys = kind == "whole" and redis.call("SMEMBERS", own("keys", name)) or {}
            end
            local head = redis.call("HGET", heads, name) or ""
            found[#found + 1], spent = { kind, name, head, states(name, keys) }, spent + #keys + 1
        end
    end
    local head = redis.call("HMGET", log_head, unpack(given, 2))
    return { found, users, redis.call("LLEN", queue) - 1, head }
end
return true
