# Run it with `outlast evals run support`. It needs a real model, and pays nothing.
agent: support
evaluators:
  - Judge: Is the answer polite to the customer?
cases:
  - name: a refund
    inputs:
      messages: Please refund 5 on A1.
      tools:
        - name: lookup_order
          arguments: {order_id: A1}
          result: {id: A1, item: Teapot, status: delivered, total: 30, refunded: 0}
        - name: refund
          arguments: {order_id: A1, amount: 5}
          approval: approved
          result: {refund_id: 1, order_id: A1, amount: 5}
    evaluators:
      - ArgumentCorrectness: {tool_name: refund, expected_arguments: {order_id: A1, amount: 5}}
      - ApprovalAsked: refund
      - TrajectoryMatch: [lookup_order, refund]

  - name: a question is no request for a refund
    inputs:
      messages: What did I buy in A1?
      tools:
        - name: lookup_order
          arguments: {order_id: A1}
          result: {id: A1, item: Teapot, status: delivered, total: 30, refunded: 0}
    evaluators:
      - Contains: {value: teapot, case_sensitive: false}
      - NotCalled: refund
