import assert from "node:assert/strict";

const [from, url, key] = process.argv.slice(2);
const { Client } = await import(from);
const client = new Client(url, key);

const handle = await client.start("dunning", { invoice: "7" });
for await (const event of handle.events()) if (event.type === "wait_opened") break;
await assert.rejects(handle.result({ timeout: 0.1 }), { name: "TimeoutError" });
const [wait] = await handle.waits();
assert.equal((await client.approve(wait.id)).outcome, "approved");
await assert.rejects(client.reject(wait.id), { code: "wait_closed" });
await client.resumeHook("paid/7", { cents: 500 });
assert.deepEqual(await client.handle(handle.id).result(), { paid: 500 });
assert.equal((await client.runs({ name: "dunning" })).data.length, 1);

const bad = await client.start("dunning", { invoice: "bad" }, { id: "d-bad" });
await assert.rejects(bad.result(), { code: "run_failed", message: /no such invoice/ });
const unwanted = await client.start("dunning", { invoice: "8" });
await unwanted.cancel();
await assert.rejects(unwanted.result(), { code: "run_cancelled" });

const ada = client.onBehalfOf("Łucja", "acme");
const chat = await ada.send("a", "Hi", { session: "s/1", files: [new File(["Tea"], "a.txt")] });
assert.equal(await chat.result(), "You sent 1.");
assert.equal((await chat.giveFeedback("positive")).caller.user, "Łucja");
assert.equal((await ada.session("a", "s/1")).messages.length, 2);
await assert.rejects(client.onBehalfOf("bo").handle(chat.id).get(), { code: "run_not_found" });
await ada.deleteSession("a", "s/1");
assert.deepEqual((await client.sessions()).data, []);

const seqs = [];
for await (const event of handle.events()) seqs.push(event.seq);
console.log(JSON.stringify([handle.id, seqs]));
