// The AI SDK on its default OpenAI route: a tool of its own, and then a second, streamed turn.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";

const model = createOpenAI({ baseURL: process.argv[2], apiKey: "any" })("a");
const locate = tool({ inputSchema: jsonSchema({ type: "object" }), execute: async () => "Oslo" });
const messages = [{ role: "user", content: "Where am I?" }];
const first = await generateText({ model, messages, tools: { locate }, stopWhen: stepCountIs(3) });
messages.push(...first.responseMessages, { role: "user", content: "Sure?" });
console.log(JSON.stringify([first.text, await streamText({ model, messages }).text]));
