-- Runs the programs that tables.go writes: whatever a route does that the configuration cannot.
-- This file never changes, and no user's text is ever part of it.

local programs = Map.new("programs.map", Map._str)
local parsed, kept = {}, 0
local most_kept = 10000

local function byte_of(hex) return string.char(tonumber(hex, 16)) end

local function parse(text)
  local stack = { {} }
  for word, mark in text:gmatch("(%x*)([%[%],])") do
    if mark == "[" then
      stack[#stack + 1] = {}
    else
      local item = mark == "]" and table.remove(stack) or word:gsub("..", byte_of)
      table.insert(stack[#stack], item)
    end
  end
  local matches = {}
  for i, m in ipairs(stack[1]) do
    matches[i] = {
      prefix = m[1], method = m[2], hostname = m[3], replaces = m[4], path = m[5], timeout = tonumber(m[6]),
      status = tonumber(m[7]), scheme = m[8], port = tonumber(m[9]),
      headers = m[10], query = m[11], request = m[12], response = m[13], targets = {}, total = 0,
    }
    for j, t in ipairs(m[14]) do
      matches[i].targets[j] = { backend = t[1], weight = tonumber(t[2]), request = t[3], response = t[4] }
      matches[i].total = matches[i].total + tonumber(t[2])
    end
  end
  return matches
end

-- An ID is a hash of its program, so what was parsed never goes out of date.
local function program_of(txn)
  local id = txn:get_var("txn.entry"):sub(2)
  if not parsed[id] then
    local pieces = {}
    repeat
      local piece = programs:lookup(id .. "." .. #pieces)
      pieces[#pieces + 1] = piece
    until not piece
    if #pieces == 0 then return nil end
    if kept == most_kept then parsed, kept = {}, 0 end
    parsed[id], kept = parse(table.concat(pieces)), kept + 1
  end
  return parsed[id]
end

local function unescape(text) return (text:gsub("+", " "):gsub("%%(%x%x)", byte_of)) end

local function parameter(query, wanted)
  for name, value in query:gmatch("([^&=]+)=?([^&]*)") do
    if unescape(name) == wanted then return unescape(value) end
  end
end

local function fits(txn, m, seen)
  if m.method ~= "" and txn.sf:method() ~= m.method then return false end
  for _, header in ipairs(m.headers) do
    seen.headers = seen.headers or txn.http:req_get_headers()
    local values = seen.headers[header[1]]
    if not values or table.concat(values, ",", 0) ~= header[2] then return false end
  end
  for _, wanted in ipairs(m.query) do
    if parameter(txn.sf:query(), wanted[1]) ~= wanted[2] then return false end
  end
  return true
end

local function pick(m)
  local left = m.total > 0 and math.random(m.total)
  for _, target in ipairs(left and m.targets or {}) do
    left = left - target.weight
    if left <= 0 then return target.backend ~= "" and target or nil end
  end
end

local function path_of(txn, m)
  local path = txn.sf:path()
  if m.replaces == "whole" then
    path = m.path
  elseif m.replaces == "prefix" then
    path = m.path:gsub("/$", "") .. path:sub(#m.prefix + 1)
  end
  return path == "" and "/" or path
end

local usual_port = { http = 80, https = 443 }

local function redirect(txn, m)
  local scheme = m.scheme ~= "" and m.scheme or txn:get_var("txn.scheme")
  local port = m.port > 0 and m.port or m.scheme ~= "" and usual_port[scheme] or txn:get_var("txn.port")
  local query = txn.sf:query()
  local reply = txn:reply({ status = m.status })
  reply:add_header("location", scheme .. "://" .. (m.hostname ~= "" and m.hostname or txn:get_var("txn.host") or txn.sf:dst())
    .. (port == usual_port[scheme] and "" or ":" .. port) .. path_of(txn, m) .. (query == "" and "" or "?" .. query))
  for _, edit in ipairs(m.response) do
    if edit[1] ~= "add" then reply:del_header(edit[2]) end
    if edit[1] ~= "remove" then reply:add_header(edit[2], edit[3]) end
  end
  txn:done(reply)
end

local function edit_headers(http, side, edits)
  for _, edit in ipairs(edits) do
    if edit[1] ~= "add" then http[side .. "_del_header"](http, edit[2]) end
    if edit[1] ~= "remove" then http[side .. "_add_header"](http, edit[2], edit[3]) end
  end
end

-- The entry is replaced last. If anything fails before, it still starts with ! and gets a 500.
local function forward(txn, m)
  local target = pick(m)
  if not target then return end
  edit_headers(txn.http, "req", m.request)
  edit_headers(txn.http, "req", target.request)
  if m.replaces ~= "" then txn.http:req_set_path(path_of(txn, m)) end
  if m.hostname ~= "" then txn:set_var("txn.new_host", m.hostname) end
  if m.timeout > 0 then txn:set_var("txn.timeout", m.timeout) end
  if #m.response + #target.response > 0 then
    txn:set_priv({ m.response, target.response })
    txn:set_var("txn.edits", 1)
  end
  txn:set_var("txn.entry", target.backend)
end

core.register_action("route", { "http-req" }, function(txn)
  local matches, seen = program_of(txn), {}
  for _, m in ipairs(matches or {}) do
    if fits(txn, m, seen) then
      if m.status > 0 then redirect(txn, m) else forward(txn, m) end
      return
    end
  end
  if matches then txn:unset_var("txn.entry") end
end)

core.register_action("respond", { "http-res" }, function(txn)
  for _, edits in ipairs(txn:get_priv()) do edit_headers(txn.http, "res", edits) end
end)

core.register_action("connect", { "tcp-req" }, function(txn)
  local matches = program_of(txn)
  local target = matches and pick(matches[1])
  if target then txn:set_var("txn.entry", target.backend) end
end)
