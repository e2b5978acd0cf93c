// The state behind `useChat`. Each line of input is a method and its arguments.
import { createInterface } from "node:readline";
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport, validateUIMessages } from "ai";

const [api, id, json] = process.argv.slice(2);
const options = JSON.parse(json);
const history = await (await fetch(`${api}/${id}/messages`, { headers: options.headers })).json();
const transport = new DefaultChatTransport({ api, ...options });
const called = [];
const onToolCall = ({ toolCall }) => void called.push(toolCall.toolName);
const chat = new Chat({ id, messages: history, transport, onToolCall });

for await (const line of createInterface({ input: process.stdin })) {
  const [method, ...given] = JSON.parse(line);
  await chat[method]?.(...given);
  const { messages, error } = chat;
  if (messages.length && !error) await validateUIMessages({ messages });
  console.log(JSON.stringify({ messages, called, error: error?.message }));
}
