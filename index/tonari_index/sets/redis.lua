-- Every use of the key sets in Redis. A script runs alone and is logged as one transaction, so a
-- change is atomic and a read sees one revision.

-- A hash from each set's name to "FORMAT STAMP CHANGES SIZE"; then one set's keys, and its log.
local heads, members, log = KEYS[1], KEYS[2], KEYS[3]
local action, name = ARGV[1], ARGV[2]
local FORMAT = "1"

local head = redis.call("HGET", heads, name)
local stamp, changes, size
if head then
    if head:match("^%S+") ~= FORMAT then return { "newer" } end
    stamp, changes, size = head:match("^%S+ (%S+) (%d+) (%d+)$")
    changes, size = tonumber(changes), tonumber(size)
    -- Redis may evict a key when it is short of memory, and would then show an empty set.
    if (action == "read" or action == "update") and redis.call("SCARD", members) ~= size then
        return { "lost" }
    end
end

-- An entry of the log is the stamp that it follows, then + or -, then a key.
if action == "read" then
    if not head then return { "unknown" } end
    local known, behind = ARGV[3], changes - tonumber(ARGV[4])
    if known == stamp then return { "log", stamp, changes, {} } end
    if known ~= "" and behind > 0 and behind <= redis.call("LLEN", log) then
        local entries = redis.call("LRANGE", log, -behind, -1)
        if entries[1]:sub(1, #known) == known then return { "log", stamp, changes, entries } end
    end
    return { "whole", stamp, changes, redis.call("SMEMBERS", members) }
end

local may_create, new_stamp, most_logged = ARGV[3] == "1", ARGV[4], tonumber(ARGV[5])
local add, remove = cjson.decode(ARGV[6]), cjson.decode(ARGV[7])
if not head and not may_create then return { "unknown" } end

-- Lua can pass a call only a few thousand arguments.
local function in_pieces(command, key, values)
    for first = 1, #values, 1000 do
        redis.call(command, key, unpack(values, first, math.min(first + 999, #values)))
    end
end

if head and action == "update" then
    local entries = {}
    local function apply(command, sign, keys)
        for _, key in ipairs(keys) do
            if redis.call(command, members, key) == 1 then
                entries[#entries + 1] = stamp .. sign .. key
            end
        end
    end
    apply("SADD", "+", add)
    apply("SREM", "-", remove)
    if #entries == 0 then return { "done", size } end
    changes = changes + #entries
    if #entries > most_logged then
        redis.call("UNLINK", log)
    else
        in_pieces("RPUSH", log, entries)
        redis.call("LTRIM", log, -most_logged, -1)
    end
else
    redis.call("UNLINK", members, log)
    if action == "delete" then
        redis.call("HDEL", heads, name)
        return { "done", 0 }
    end
    in_pieces("SADD", members, add)
    changes = 0
end
size = redis.call("SCARD", members)
redis.call("HSET", heads, name, string.format("%s %s %d %d", FORMAT, new_stamp, changes, size))
return { "done", size }
