// The line protocol in JavaScript: one case per line in, one nested list per line out.
//   resampler-oracle check -- node solution.mjs
import { createInterface } from "node:readline";

const dot = (a, b) => a.reduce((sum, x, i) => sum + x * b[i], 0);
const transpose = (m) => m[0].map((_, j) => m.map((row) => row[j]));

function matmul(a, b) {
  const columns = transpose(b);
  return a.map((row) => columns.map((column) => dot(row, column)));
}

function softmax(scores) {
  const top = scores.reduce((a, b) => Math.max(a, b));
  const weights = scores.map((score) => Math.exp(score - top));
  const total = weights.reduce((a, b) => a + b);
  return weights.map((weight) => weight / total);
}

function forward({ latents, feats, Wq, Wk, Wv, Wo, num_heads }) {
  const context = [...feats, ...latents];
  const [q, k, v] = [matmul(latents, Wq), matmul(context, Wk), matmul(context, Wv)];
  const width = Wo.length / num_heads;
  const joined = latents.map(() => []);
  for (let start = 0; start < Wo.length; start += width) {
    const head = (m) => m.map((row) => row.slice(start, start + width));
    const scores = matmul(head(q), transpose(head(k)));
    const weights = scores.map((row) => softmax(row.map((score) => score / Math.sqrt(width))));
    matmul(weights, head(v)).forEach((row, i) => joined[i].push(...row));
  }
  return matmul(joined, Wo).map((row, i) => row.map((x, j) => Number((x + latents[i][j]).toFixed(4))));
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(forward(JSON.parse(line))));
}
