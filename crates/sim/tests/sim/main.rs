//! The core under simulation, and the simulator under scrutiny.

mod contract;
mod exhaustive;
mod garbage;
mod impostor;
mod planted;
mod seeded;
