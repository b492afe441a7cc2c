"""A stand-in for a shop's own API: `uvicorn shop:app --port 8090`."""

from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException

ORDERS = {
    "A-1001": {"item": "Saddle", "price_eur": 49, "status": "delivered", "days_since_delivery": 9},
    "A-1002": {"item": "Touring bicycle", "price_eur": 1290, "status": "shipped"},
}


def check_key(authorization: Annotated[str, Header()] = "") -> None:
    if authorization != "Bearer example-key":
        raise HTTPException(401, "The key is wrong.")


app = FastAPI(dependencies=[Depends(check_key)])


@app.get("/orders/{order_id}")
def get_order(order_id: str) -> dict:
    if order_id not in ORDERS:
        raise HTTPException(404, "There is no such order.")
    return ORDERS[order_id]


@app.post("/orders/{order_id}/refund")
def refund_order(order_id: str, reason: Annotated[str, Body(embed=True)]) -> dict:
    order = get_order(order_id)
    order.update(status="refunded", reason=reason)
    return order
