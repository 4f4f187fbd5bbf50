// Recording a user's events and forgetting a user, with a notice of how that went.

import { CallError } from "../api.js";
import { button } from "../parts/controls.js";
import { div, h, paragraph, put } from "../parts/dom.js";
import { attempt, confirmed } from "../parts/states.js";
import { text } from "../parts/words.js";

/** `reload` shows afresh whatever is asked by then, which may be another user's page. */
export function userWrites(index, reload) {
  const outcomes = h("div", { role: "status" });
  const close = button("×", () => put(outcomes), { class: "quiet", "aria-label": "Dismiss" });
  // A failure stays until it is dismissed, so that a later success cannot hide it.
  const tidy = () => outcomes.querySelectorAll(".done").forEach((it) => it.parentNode.remove());
  let last = Promise.resolve();

  /** One write waits for another, so that events are stored in the order of the clicks. */
  function write(work) {
    last = last.then(async () => {
      tidy();
      await attempt(outcomes.appendChild(h("div")), work);
      // Even after a failure: only the reply may have been lost.
      reload();
    });
  }

  const record = (user, asked) =>
    write(async () => {
      // The server takes any key, but one event cannot be taken back, so a typing slip is refused.
      const [key] = await index.resolve([asked]);
      if (key === null) {
        const message = `Nothing was recorded: the index has no key “${asked}”.`;
        throw new CallError("not_found", message, "UNKNOWN_KEY");
      }
      await index.call("RecordEvents", { user, keys: [key] });
      return ["Recorded ", text(key), " for ", text(user), "."];
    });

  async function forget(user) {
    const warning = paragraph(
      "The history and any vector of ",
      text(user),
      " will leave every answer, in later builds too. This cannot be undone.",
    );
    if (!(await confirmed("Forget this user?", warning, "Forget"))) return;
    write(async () => {
      await index.call("ForgetUser", { user });
      return ["Forgot ", text(user), "."];
    });
  }

  return { element: div("notice", outcomes, close), record, forget, tidy };
}
