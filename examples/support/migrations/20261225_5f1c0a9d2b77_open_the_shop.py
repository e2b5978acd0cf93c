"""Open the shop, with three orders."""

import sqlalchemy as sa
from alembic import op

revision = "5f1c0a9d2b77"
down_revision = None


def upgrade() -> None:
    orders = op.create_table(
        "orders",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("item", sa.String, nullable=False),
        sa.Column("cents", sa.Integer, nullable=False),
        sa.Column("status", sa.String, nullable=False),
    )
    op.create_table(
        "refunds",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("order_id", sa.String, sa.ForeignKey("orders.id"), nullable=False),
        sa.Column("cents", sa.Integer, nullable=False),
    )
    op.bulk_insert(
        orders,
        [
            {"id": "A1", "item": "Cast-iron teapot", "cents": 5900, "status": "delivered"},
            {"id": "A2", "item": "Sencha, 250 g", "cents": 1850, "status": "delivered"},
            {"id": "A3", "item": "Six porcelain cups", "cents": 4200, "status": "shipped"},
        ],
    )
