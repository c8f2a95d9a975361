-- A short editing session in Neovim. It prints what the editor showed, as JSON.
local seen = {}

local function wait_for(what, ready)
  assert(vim.wait(60000, ready, 10), "timed out waiting for " .. what)
end

local function go_to(text)
  assert(vim.fn.search("\\V" .. text, "cw") > 0, text .. " is not in the file")
end

local function line_with(text)
  return vim.trim(vim.fn.getline(vim.fn.search("\\V" .. text, "cnw")))
end

local function code_action(title)
  vim.lsp.buf.code_action({ apply = true, filter = function(each) return each.title == title end })
end

local function session()
  wait_for("the error", function() return #vim.diagnostic.get(0) > 0 end)
  seen.error = vim.diagnostic.get(0)[1].message

  go_to("R.expp")
  code_action("Change to `R.exp`")
  wait_for("the fix", function() return #vim.diagnostic.get(0) == 0 end)
  seen.fixed = line_with("result =")

  wait_for("the hints", function()
    local hints = vim.lsp.inlay_hint.get({ bufnr = 0 })
    seen.hints = vim.tbl_map(function(each) return each.inlay_hint.label end, hints)
    return vim.tbl_contains(seen.hints, ": float32[2 * n]")
  end)

  go_to("n = T.int64")
  vim.lsp.buf.rename("batch")
  wait_for("the rename", function() return line_with("batch = ") ~= "" end)
  seen.renamed = line_with("R.func_attr")

  go_to("def twice")
  code_action("Show after zero")
  wait_for("the listing", function() return vim.fn.expand("%:t") == "twice.zero.py" end)
  seen.listing = line_with("R.call_tir")
end

local is_done, failure = pcall(session)
seen.failure = not is_done and failure or nil
io.stdout:write(vim.json.encode(seen))
vim.cmd("qall!")
