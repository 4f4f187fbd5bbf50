-- Recorded events and forgotten users in Redis. recorded.py describes a stored history.

-- Two hashes, from a user's digest to their history, and to how often they were forgotten. Each has
-- the field ALL, so that it exists for as long as the other does. In the second, it is the sum.
local histories, forgotten = KEYS[1], KEYS[2]
-- Their format, the store's mark, and the queues of the backups that dumps/redis.lua describes.
local format, mark, queues = KEYS[3], KEYS[4], KEYS[5]
local action = ARGV[1]
local FORMAT, ALL, KEY_END = "1", "all", "\255"

if (redis.call("GET", format) or FORMAT) ~= FORMAT then return { "newer" } end
local held = redis.call("EXISTS", histories, forgotten, format)

local function begin()
    redis.call("HSETNX", histories, ALL, "")
    redis.call("HSETNX", forgotten, ALL, 0)
    redis.call("SETNX", format, FORMAT)
end

if action == "mend" or action == "erase" then
    if action == "erase" then redis.call("UNLINK", histories) end
    if held > 0 then begin() end
    return { "done" }
end

-- Redis may evict any key when it is short of memory. A restore reads what is left of the marks.
if held > 0 and held < 3 and action ~= "scan marks" then return { "lost" } end

if action == "add histories" or action == "add marks" then
    begin()
    for at = 2, #ARGV, 2 do
        if action == "add histories" then
            redis.call("HSET", histories, ARGV[at], ARGV[at + 1])
        else
            redis.call("HINCRBY", forgotten, ARGV[at], ARGV[at + 1])
            redis.call("HINCRBY", forgotten, ALL, ARGV[at + 1])
        end
    end
    return { "done" }
elseif action == "scan histories" or action == "scan marks" then
    local key = action == "scan marks" and forgotten or histories
    return { "done", unpack(redis.call("HSCAN", key, ARGV[2], "COUNT", ARGV[3])) }
elseif action == "marks" then
    return { "done", redis.call("HMGET", forgotten, unpack(ARGV, 2)) }
end

local place = redis.call("GET", mark) or ""
if place:match("^moved to ") or place:match("^moving from ") then return { "moved", place } end

if action == "read" then
    local forgets = redis.call("HMGET", forgotten, ARGV[2], ALL)
    local history = redis.call("HGET", histories, ARGV[2])
    return { "done", history or "", forgets[1] or 0, forgets[2] or 0 }
end

local waiting = redis.call("SMEMBERS", queues)
local function touch(user)
    for _, queue in ipairs(waiting) do
        redis.call("RPUSHX", queue, cjson.encode({ user, "user" }))
    end
end

if action == "forget" then
    -- Redis holds only a script's first write to maxmemory, and never an HDEL.
    redis.call("HDEL", histories, ARGV[2])
    begin()
    redis.call("HINCRBY", forgotten, ARGV[2], 1)
    touch(ARGV[2])
    return { "done", redis.call("HINCRBY", forgotten, ALL, 1) }
end

local time, max_keys = redis.call("TIME"), tonumber(ARGV[2])

-- `added` is distinct keys, each followed by KEY_END.
local function extended(history, added)
    local times_end = 4 + 8 * struct.unpack("<I4", history)
    local times, text = history:sub(5, times_end), history:sub(times_end + 1)
    local now, count = time[1] + time[2] / 1e6, 0
    if #times > 0 then now = math.max(now, (struct.unpack("<d", times, #times - 7))) end
    for key in added:gmatch("[^\255]*\255") do
        local at = text:find(KEY_END .. key, 1, true)
        if at then
            local before = 8 * (select(2, text:sub(1, at):gsub(KEY_END, "")) - 1)
            times = times:sub(1, before) .. times:sub(before + 9)
            text = text:sub(1, at) .. text:sub(at + #key + 1)
        end
        count = count + 1
    end
    local excess, start = math.max(#times / 8 + count - max_keys, 0), 1
    for _ = 1, excess do start = text:find(KEY_END, start + 1, true) end
    times = times:sub(8 * excess + 1) .. struct.pack("<d", now):rep(count)
    return struct.pack("<I4", #times / 8) .. times .. text:sub(start) .. added
end

-- Its write is the first, and so is refused by a Redis that is full.
begin()
for at = 3, #ARGV, 2 do
    local history = redis.call("HGET", histories, ARGV[at]) or "\0\0\0\0\255"
    redis.call("HSET", histories, ARGV[at], extended(history, ARGV[at + 1]))
    touch(ARGV[at])
end
return { "done" }
