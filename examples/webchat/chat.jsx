import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
} from "ai";
import { createRoot } from "react-dom/client";

const main = document.querySelector("main");
const api = main.dataset.api;
const id = (localStorage.chat ??= crypto.randomUUID());

function Chat({ history }) {
  const { messages, sendMessage, addToolApprovalResponse, error } = useChat({
    id,
    messages: history,
    resume: true,
    transport: new DefaultChatTransport({ api }),
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  return (
    <>
      {messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, index) => (
            <Part key={index} part={part} decide={addToolApprovalResponse} />
          ))}
        </article>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form action={(form) => void sendMessage({ text: form.get("text") })}>
        <input name="text" aria-label="Message" autoComplete="off" required />
        <button>Send</button>
      </form>
    </>
  );
}

function Part({ part, decide }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "data-wait" && part.data.status === "pending") return <p>Waiting: {part.data.title}</p>;
  if (!isToolUIPart(part)) return null;
  const answer = (approved) => () => decide({ id: part.approval.id, approved });
  return (
    <p>
      <code>{`${getToolName(part)} ${JSON.stringify(part.input)}`}</code>{" "}
      {part.state === "approval-requested" && (
        <>
          <button onClick={answer(true)}>Approve</button> <button onClick={answer(false)}>Reject</button>
        </>
      )}
    </p>
  );
}

const history = await (await fetch(`${api}/${id}/messages`)).json();
createRoot(main).render(<Chat history={history} />);
