local bytes = require "spec.support.bytes"
local crypto = require "tidewheel.crypto"
local files = require "spec.support.files"
local lfs = require "lfs"

local hex, from_hex = crypto.hex, crypto.from_hex

describe("a digest", function()
  -- The examples of RFC 1321, FIPS 180 and FIPS 202.
  for name, expected in pairs {
    md5 = "900150983cd24fb0d6963f7d28e17f72",
    sha1 = "a9993e364706816aba3e25717850c26c9cd0d89d",
    sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
    sha512 = "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a"
      .. "2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f",
    ["sha3-256"] = "3a985da74fe225b2045c172d6bd390bd855f086e3e9d525b46bfe24511431532",
  } do
    it("by " .. name .. " is the published one, whole or in pieces", function()
      crypto.digest(name, "an earlier message")
      assert.equal(expected, hex(crypto.digest(name, "abc")))
      assert.equal(expected, hex(crypto.hasher(name):update("a"):update(""):update("bc"):finish()))
    end)
  end

  it("refuses an unknown algorithm, a missing key and a finished hasher", function()
    for _, name in ipairs { "sha257", "shake128", "null" } do
      assert.error_matches(function() crypto.digest(name, "") end, "name of a digest")
    end
    assert.error_matches(function() crypto.hasher("sha256", nil) end, "string expected")
    local hasher = crypto.hasher "sha256"
    assert.equal(crypto.sha256_hex "", hex(hasher:finish()))
    assert.error_matches(function() hasher:update "more" end, "has finished")
  end)
end)

describe("an HMAC", function()
  it("is that of RFC 4231, and an empty key is not the one before it", function()
    for _, case in ipairs {
      {
        ("\x0b"):rep(20),
        "Hi There",
        "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7",
      },
      {
        "Jefe",
        "what do ya want for nothing?",
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
      },
      {
        ("\xaa"):rep(131),
        "Test Using Larger Than Block-Size Key - Hash Key First",
        "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54",
      },
      { "", "", "b613679a0814d9ec772f95d778c35fc5ff1697c493715653c6c712144292c5ad" },
    } do
      local key, message, expected = table.unpack(case)
      assert.equal(expected, hex(crypto.hmac("sha256", key, message)))
      assert.equal(expected, hex(crypto.hasher("sha256", key):update(message):finish()))
    end
  end)
end)

describe("bytes as text", function()
  it("are spelt as in RFC 4648", function()
    for n, text in ipairs { "", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy" } do
      local plain = ("foobar"):sub(1, n - 1)
      assert.equal(text, crypto.base64(plain))
      assert.equal(text:match "[^=]*", crypto.base64url(plain))
      assert.equal(plain, crypto.from_base64url(text))
    end
    assert.same({ "AP/+", "AP_-" }, { crypto.base64 "\0\xff\xfe", crypto.base64url "\0\xff\xfe" })
    assert.equal("foobar", from_hex "666F6f626172")
  end)

  it("come back at any length", function()
    for length = 0, 1600, 7 do
      local noise = bytes.noise(length, length)
      for _, form in ipairs { "hex", "base64", "base64url" } do
        assert.equal(noise, crypto["from_" .. form](crypto[form](noise)))
      end
    end
  end)

  it("are not read from anything else", function()
    for form, texts in pairs {
      base64 = { "Zg", "Z===", "====", "=AAA", "AAA=BBB=", " Zg=", "Zg==\r\n  ", "AA\0A", "AP_-" },
      base64url = { "Z", "Zg=", "Zm9v=", "AP/+", "Zg\n", "Z\0" },
      hex = { "0", "0g", "0x00", "00 ", "0\0" },
    } do
      for _, text in ipairs(texts) do
        assert.equal("invalid", select(3, crypto["from_" .. form](text)), text)
      end
    end
  end)
end)

describe("secrets", function()
  it("are random", function()
    assert.equal(5000, #crypto.random(5000))
    assert.not_equal(crypto.random(16), crypto.random(16))
    assert.matches("^" .. ("[%w_-]"):rep(32) .. "$", crypto.token())
    assert.error_matches(function() crypto.random(0) end, "a count from 1")
  end)

  it("are equal only if both are there and the same", function()
    assert.is_true(crypto.equal("a\0b", "a\0b"))
    assert.is_false(crypto.equal("a\0b", "a\0c") or crypto.equal("a", "ab"))
    assert.is_false(crypto.equal(nil, nil) or crypto.equal("", nil) or crypto.equal(false, ""))
  end)
end)

describe("encryption", function()
  it("gives test case 16 of the GCM specification", function()
    local key = from_hex("feffe9928665731c6d6a8f9467308308"):rep(2)
    local nonce = from_hex "cafebabefacedbaddecaf888"
    local context = from_hex "feedfacedeadbeeffeedfacedeadbeefabaddad2"
    local plain = from_hex "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72"
      .. from_hex "1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39"
    local encrypted = from_hex "522dc1f099567d07f47f37a32a84427d643a8cdcbfe5c0c97598a2bd2555d1aa"
      .. from_hex "8cb08e48590dbb3da7b08b1056828838c5f61e6393ba7a0abcc9f662"
      .. from_hex "76fc6ece0f4e1768cddf8853bb2d551b"
    assert.equal(encrypted, crypto.encrypt(key, nonce, plain, context))
    assert.equal(plain, crypto.decrypt(key, nonce, encrypted, context))
    assert.is_nil(crypto.decrypt(key, nonce, encrypted))
    assert.error_matches(function() crypto.encrypt("short", nonce, "") end, "key of 32 bytes")
  end)

  it("seals a message that opens only unchanged, with its secret and context", function()
    local secret = crypto.token()
    local sealed = crypto.seal(secret, "tide", "reset")
    assert.not_equal(sealed, crypto.seal(secret, "tide", "reset"))
    assert.equal("tide", crypto.unseal(secret, sealed, "reset"))
    assert.equal("", crypto.unseal(secret, crypto.seal(secret, "")))
    assert.is_nil(crypto.unseal(secret, sealed) or crypto.unseal(crypto.token(), sealed, "reset"))
    assert.is_nil(crypto.unseal(secret, sealed .. "=", "reset"))
    for at = 1, #sealed do
      local before, other = sealed:sub(1, at - 1), string.char(sealed:byte(at) + 1)
      assert.is_nil(crypto.unseal(secret, before, "reset"))
      assert.is_nil(crypto.unseal(secret, before .. other .. sealed:sub(at + 1), "reset"))
    end
    assert.error_matches(function() crypto.seal("hunter2", "") end, "32 bytes or more")
  end)
end)

describe("a secret in a file", function()
  it("is made once, for its owner alone", function()
    local folder <close> = files.folder()
    local path = folder.path .. "/secret"
    local secret = crypto.secret_file(path)
    assert.equal(32, #from_hex(secret))
    assert.equal(secret, crypto.secret_file(path))
    assert.not_equal(secret, crypto.secret_file(path .. "2"))
    assert.equal("rw-------", lfs.attributes(path, "permissions"))
  end)

  it("is read without the white space around it", function()
    local folder <close> = files.folder { secret = " ebb and flow\r\n\r\n" }
    assert.equal("ebb and flow", crypto.secret_file(folder.path .. "/secret"))
  end)

  it("names a path where it cannot be kept", function()
    local folder <close> = files.folder()
    for _, path in ipairs { folder.path, folder.path .. "/missing/secret" } do
      local _, problem = pcall(crypto.secret_file, path)
      assert.matches("cannot keep a secret in " .. path, problem, 1, true)
    end
  end)
end)
