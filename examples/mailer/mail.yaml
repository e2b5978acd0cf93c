openapi: 3.0.3
info: { title: Mail, version: 2026-01-01 }
security: [{ oauth: [mail.send] }]
paths:
  /messages:
    get:
      operationId: listMessages
      summary: List the messages that were sent.
      parameters:
        - { name: pageSize, in: query, schema: { type: integer, minimum: 1 } }
      responses: { 200: { description: The messages. } }
    post:
      operationId: sendMail
      summary: Send a message.
      parameters:
        - { name: Idempotency-Key, in: header, required: true, schema: { type: string } }
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Message" }
      responses:
        200:
          description: The message.
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/Message"
                  - { properties: { id: { type: integer, readOnly: true } }, required: [id] }
components:
  schemas:
    Message:
      type: object
      required: [id, to, subject]
      properties:
        id: { type: integer, readOnly: true }
        to: { type: string }
        subject: { type: string }
        replyTo: { type: string, nullable: true }
  securitySchemes:
    oauth:
      type: oauth2
      flows:
        authorizationCode:
          authorizationUrl: /authorize
          tokenUrl: /token
          scopes: { mail.send: Send mail }
        clientCredentials:
          tokenUrl: /token
          scopes: { mail.send: Send mail }
