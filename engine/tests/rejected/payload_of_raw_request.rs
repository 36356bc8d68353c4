use vroom::{Payload, Request};

fn shrink(mut raw: Request, smaller: Payload) -> Request {
    raw.payload = smaller;
    raw
}

fn main() {}
