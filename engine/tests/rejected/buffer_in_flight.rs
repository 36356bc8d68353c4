use vroom::{Buffer, Namespace, QueuePair, Request};

fn touched(queue: &mut QueuePair, namespace: &Namespace, mut buffer: Buffer) {
    let _ = queue.submit_read(namespace, 0, buffer, 0);
    buffer[0] = 1;
}

fn freed(queue: &mut QueuePair, namespace: &Namespace, buffer: Buffer) {
    let _ = queue.submit(namespace, Request::read(0, buffer), 0);
    drop(buffer);
}

fn borrowed(queue: &mut QueuePair, namespace: &Namespace, buffer: Buffer) -> u8 {
    let bytes = &buffer[..];
    let _ = queue.submit_read(namespace, 0, buffer, 0);
    bytes[0]
}

fn shared(buffer: Buffer) {
    buffer.into_shared()[0] = 1;
}

fn main() {}
