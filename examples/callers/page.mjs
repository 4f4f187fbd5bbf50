// A filtered page, over HTTP, with no package:  node page.mjs http://127.0.0.1:8080
const query = { positive: [{ key: "king" }], exclude: ["kings"], where: { kind: "word" } };

const response = await fetch(`${process.argv[2]}/tonari.v1.SearchService/MostSimilar`, {
  method: "POST",
  headers: { "content-type": "application/json", "connect-timeout-ms": "5000" },
  body: JSON.stringify({ query }),
});
const reply = await response.json();
if (!response.ok) throw new Error(`${reply.code}: ${reply.message}`);

// Protobuf's JSON leaves out an empty list, and a score of 0.
for (const { key, score = 0 } of reply.result.neighbors ?? []) console.log(`${key}\t${score}`);
