// A filtered page, over gRPC:
//   npm install @grpc/grpc-js @grpc/proto-loader
//   tonari proto > search.proto
//   node page_grpc.cjs 127.0.0.1:50051
const grpc = require("@grpc/grpc-js");
const { loadSync } = require("@grpc/proto-loader");

const { SearchService } = grpc.loadPackageDefinition(
  loadSync("search.proto", { defaults: true }),
).tonari.v1;
const client = new SearchService(process.argv[2], grpc.credentials.createInsecure());

// Not `where`: proto-loader would send a plain object as an empty one, which is refused.
const whereJson = JSON.stringify({ kind: "word" });
const query = { positive: [{ key: "king" }], exclude: ["kings"], whereJson };

client.mostSimilar({ query }, { deadline: Date.now() + 5000 }, (error, reply) => {
  client.close();
  if (error) throw error;
  for (const { key, score } of reply.result.neighbors) console.log(`${key}\t${score}`);
});
