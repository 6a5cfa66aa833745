// An operator's changes: stop, lift, raise and credit. The admin token stays in this variable, and nowhere else.
let adminToken = "";

// `body(amount)` gives what to send. With `amount`, the dialog asks for one.
function askToChange({ call, title, effect, verb, amount, body }) {
  const dialog = byId("change");
  const showTokenField = () => {
    byId("admin-field").hidden = Boolean(adminToken);
    byId("admin-token").required = !adminToken;
  };
  put("change-title", title);
  put("change-effect", effect);
  put("change-error");
  put("confirm", verb);
  put("amount-label", amount?.label);
  byId("amount-field").hidden = !amount;
  Object.assign(byId("amount"), { value: amount?.value ?? "", required: Boolean(amount && !amount.optional) });
  showTokenField();
  dialog.onsubmit = async (event) => {
    event.preventDefault();
    const token = adminToken || byId("admin-token").value.trim();
    const sent = JSON.stringify({ ...body(byId("amount").value.trim().replace(/^\$/, "")), by: "page" });
    byId("confirm").disabled = true;
    try {
      await request(`v1/admin/${call}`, token, { method: "POST", body: sent, signal: AbortSignal.timeout(GIVE_UP) });
      adminToken = token;
      dialog.close();
    } catch (error) {
      if (error.status === 401 || error.status === 403) adminToken = "";
      const outcome =
        error.status < 500 ? "Nothing was changed" : "The change is not confirmed, and is safe to send again";
      put("change-error", `${outcome}: ${error.message}.`);
      showTokenField();
    }
    byId("confirm").disabled = false;
    refreshFeeds();
  };
  dialog.showModal();
  byId("amount").select();
}

byId("cancel").onclick = () => byId("change").close();
byId("change").onclose = () => (byId("admin-token").value = "");

function sessionButton({ id, stopped, standing }) {
  // A cap's break is not lifted. It ends when the cap is raised or its window turns.
  const lifts = (stopped || standing.kind === "guardrail_block") && !standing.evidence.budget;
  const [call, verb, effect] = lifts
    ? ["lift", "Lift", "Its calls are let through again, unless a cap or a fresh loop stops them."]
    : ["stop", "Stop", "Its guarded calls are refused until the stop is lifted."];
  return button(verb, `${verb} ${id}`, () =>
    askToChange({ call, verb, effect, title: `${verb} ${id}`, body: () => ({ session: id }) }),
  );
}

function budgetButtons(state) {
  const { budget, key, unit } = state;
  const [whose, units] = [`${key} in ${budget}`, unit === "usd" ? "dollars" : unit];
  const own = Number((state.limit - state.credit).toFixed(9));
  const wayBack = state.limit_is_set ? " Leave it empty for the config's cap." : "";
  const raise = () =>
    askToChange({
      call: "limit",
      verb: "Set the limit",
      title: `Raise ${whose}`,
      effect: `It has used ${amount(state.spent, unit)}. The limit holds for this key in every window.${wayBack}`,
      amount: { label: `Limit in ${units}`, value: own, optional: state.limit_is_set },
      body: (limit) => ({ budget, key, limit: limit || null }),
    });
  const credit = () => {
    // One id for each dialog, so that sending it again after a lost reply credits once.
    const id = `page-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;
    askToChange({
      call: "credit",
      verb: "Add the credit",
      title: `Credit ${whose}`,
      effect: "It may spend this much more than its limit, once. What is unused carries into the next window.",
      amount: { label: `Credit in ${units}` },
      body: (given) => ({ budget, key, id, amount: given }),
    });
  };
  return [button("Raise", `Raise ${whose}`, raise), !isRolling(state) && button("Credit", `Credit ${whose}`, credit)];
}
