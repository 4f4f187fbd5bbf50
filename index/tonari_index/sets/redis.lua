-- Every use of the key sets in Redis. A script runs alone and is logged as one transaction, so a
-- change is atomic and a read sees one revision. Everyone else waits for it, so a large set is read
-- and replaced a piece at a time. Lists go both ways as JSON, which Python handles far faster.

-- A hash from each set's name to "FORMAT STAMP CHANGES SIZE"; then one set's keys, its log, and the
-- keys that are being gathered to replace it.
local heads, members, log, staged = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local action, name = ARGV[1], ARGV[2]
local FORMAT = "1"

if action == "scan heads" or action == "scan keys" then
    local command, key = "SSCAN", members
    if action == "scan heads" then command, key = "HSCAN", heads end
    local found = redis.call(command, key, ARGV[3], "COUNT", ARGV[4])
    return { "piece", found[1], cjson.encode(found[2]) }
end

local head = redis.call("HGET", heads, name)
local stamp, changes, size
if head then
    if head:match("^%S+") ~= FORMAT then return { "newer" } end
    stamp, changes, size = head:match("^%S+ (%S+) (%d+) (%d+)$")
    changes, size = tonumber(changes), tonumber(size)
end

-- Redis may evict any key when it is short of memory. The set would then seem empty, or new.
local headless = not head and redis.call("EXISTS", members, log) > 0
if action == "read" or action == "update" then
    if headless or (head and redis.call("SCARD", members) ~= size) then return { "lost" } end
end

-- An entry of the log is the stamp that it follows, then + or -, then a key.
if action == "read" then
    if not head then return { "unknown" } end
    local function reply(kind, found) return { kind, stamp, changes, size, cjson.encode(found) } end
    local known, behind, most = ARGV[3], changes - tonumber(ARGV[4]), tonumber(ARGV[5])
    if known == stamp then return reply("log", {}) end
    if known ~= "" and behind > 0 and behind <= redis.call("LLEN", log) then
        local entries = redis.call("LRANGE", log, -behind, -1)
        if entries[1]:sub(1, #known) == known then return reply("log", entries) end
    end
    if size > most then return reply("large", {}) end
    return reply("whole", redis.call("SMEMBERS", members))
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

if action == "stage" then
    local added = in_pieces("SADD", staged, cjson.decode(ARGV[3]))
    redis.call("EXPIRE", staged, ARGV[4])
    return { "done", added }
end

local may_create, new_stamp, most_logged = ARGV[3] == "1", ARGV[4], tonumber(ARGV[5])
local staged_size, add, remove = tonumber(ARGV[6]), cjson.decode(ARGV[7]), cjson.decode(ARGV[8])
if not head and not headless and not may_create then return { "unknown" } end
if redis.call("SCARD", staged) ~= staged_size then return { "interrupted" } end

local function write_head()
    redis.call("HSET", heads, name, string.format("%s %s %d %d", FORMAT, new_stamp, changes, size))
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
elseif action == "delete" then
    redis.call("UNLINK", members, log)
    redis.call("HDEL", heads, name)
    return { "done", 0 }
else
    changes, size = 0, 0
    -- Redis holds only a script's first write to maxmemory, and never an UNLINK. Emptying a set
    -- makes room, so that is let through.
    if not head or #add + staged_size > 0 then write_head() end
    redis.call("UNLINK", members, log)
    if staged_size > 0 then
        redis.call("RENAME", staged, members)
        redis.call("PERSIST", members)
    end
    in_pieces("SADD", members, add)
end
size = redis.call("SCARD", members)
write_head()
return { "done", size }
