// One thread of the official AG-UI client. Each line of input is a run, and gets a line of output.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const [url, threadId] = process.argv.slice(2);
const agent = new HttpAgent({ url, threadId });
let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // It repeats what it then throws.

for await (const line of createInterface({ input: process.stdin })) {
  const { messages, state, abortAt, ...options } = JSON.parse(line);
  const events = [];
  let thrown = null;
  warnings = [];
  agent.setMessages(messages);
  agent.setState(state);
  const onEvent = ({ event }) => {
    events.push(event);
    if (event.type === abortAt) agent.abortRun();
  };
  await agent.runAgent(options, { onEvent }).catch((error) => (thrown = String(error)));
  console.log(JSON.stringify({ messages: agent.messages, state: agent.state, events, warnings, thrown }));
}
