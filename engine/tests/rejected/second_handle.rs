fn twin(buffer: &vroom::Buffer) -> vroom::Buffer {
    <vroom::Buffer as Clone>::clone(buffer)
}

fn main() {}
