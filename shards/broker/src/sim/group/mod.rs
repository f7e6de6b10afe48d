//! A simulation of a broker group: several machines, a network and a controller in one world.
//! Its clients and its model are those of a lone broker. See `docs/testing.md`.

mod clients;
mod controller;
mod faults;
mod files;
mod life;
mod narrator;
mod node;
mod peace;
mod regressions;
mod stagehand;
mod stories;
mod supervisor;
mod tests;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use rmq_sim::{Executor, Host, Network, Party, Tally, World};

use self::controller::Controller;
use self::life::Life;
use self::node::Node;
use super::run::Run;
use crate::Flush;

/// A seed that takes more polls than this will never end.
const STEPS_MAX: u64 = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    /// `ASYNC_MASTER`.
    Alone,
    /// `SYNC_MASTER`.
    Fixed,
    Elected {
        copies_min: usize,
    },
}

/// What a seed draws first, or a story sets.
#[derive(Clone, Copy, Debug)]
struct Shape {
    size: usize,
    mode: Mode,
    /// With fixed roles, only the master's.
    flush: Flush,
    /// How long a delivered message is kept at least.
    kept: Duration,
    /// Whether the master gets all of a lone broker's clients, or only plain sends, reads and offsets.
    is_crowded: bool,
}

impl Shape {
    fn draw(run: &Run) -> Self {
        let world = &run.world;
        let size = world.pick(&[2, 3, 3, 3, 5]);
        let copies_min = rmq_engine::election::copies_min(size, world.pick(&[1, 2]));
        let mode = match world.below(8) {
            0 => Mode::Alone,
            1 => Mode::Fixed,
            _ => Mode::Elected { copies_min },
        };
        Self { size, mode, flush: draw_flush(world), kept: run.kept, is_crowded: !world.one_in(4) }
    }

    /// Three elected members that sync, and keep their messages for long.
    const TRIO: Self = Self {
        size: 3,
        mode: Mode::Elected { copies_min: 2 },
        flush: Flush::Sync,
        kept: Duration::from_secs(1 << 24),
        is_crowded: false,
    };
}

fn draw_flush(world: &World) -> Flush {
    let interval = Duration::from_millis(world.pick(&[20, 500]));
    world.pick(&[Flush::Sync, Flush::Sync, Flush::Async { interval }])
}

struct Group {
    run: Rc<Run>,
    world: Rc<World>,
    shape: Shape,
    network: Rc<Network>,
    nodes: Vec<Node>,
    controller: Controller,
    /// With fixed roles, the node that is configured as the master.
    named_master: Cell<Host>,
    /// The clients' pace.
    tick: Duration,
    lag_max: Duration,
    /// The master that was launched in the highest term, while it lives. Most clients talk only to it.
    newest: RefCell<Option<Rc<Life>>>,
    newest_term: Cell<u64>,
    /// Committed records were given up, as `ASYNC_FLUSH` allows. Until it is cut, a follower may still show them.
    has_lost_unsynced: Cell<bool>,
    /// The node that was last damaged or wiped.
    harmed: Cell<Option<usize>>,
    /// The clients have stopped for good.
    is_at_peace: Cell<bool>,
}

impl Group {
    fn new(run: Rc<Run>, shape: Shape) -> Rc<Self> {
        let world = run.world.clone();
        world.trace(format_args!("{shape:?}"));
        Rc::new(Self {
            shape,
            network: Network::new(world.clone(), Duration::from_micros(world.pick(&[100, 2000, 10_000]))),
            nodes: (1..=shape.size as Host).map(|host| Node::new(&world, host)).collect(),
            controller: Controller::default(),
            named_master: Cell::new(1),
            tick: Duration::from_millis(world.pick(&[10, 30])),
            lag_max: Duration::from_millis(world.pick(&[800, 1500])),
            newest: RefCell::default(),
            newest_term: Cell::default(),
            has_lost_unsynced: Cell::default(),
            harmed: Cell::default(),
            is_at_peace: Cell::default(),
            run,
            world,
        })
    }

    fn start(self: &Rc<Self>) {
        (0..self.nodes.len()).for_each(|index| self.world.spawn(self.clone().keep_running(index)));
        if self.is_elected() {
            self.world.spawn_in(self.world.party(Party::ROOT, "controller"), self.clone().control());
            self.world.spawn(self.clone().flush_all_now_and_then());
        }
    }

    fn is_elected(&self) -> bool {
        matches!(self.shape.mode, Mode::Elected { .. })
    }

    fn is_named_master(&self, node: &Node) -> bool {
        !self.is_elected() && node.host == self.named_master.get()
    }

    /// For up to this long.
    async fn pause(&self, ms_max: u64) {
        self.world.sleep(Duration::from_micros(1 + self.world.number(..=ms_max * 1000))).await;
    }

    /// What was answered since the last flush may be gone.
    fn lose_unsynced(&self) {
        self.has_lost_unsynced.set(true);
        self.run.model.borrow_mut().crash(true);
    }
}

/// Ends the lives, which hold the group, also when a promise is broken.
struct Teardown(Rc<Group>);

impl Drop for Teardown {
    fn drop(&mut self) {
        self.0.newest.take();
        self.0.nodes.iter().for_each(Node::forget_process);
    }
}

/// Runs `story` beside a group that has just been started. Panics at the first broken promise.
fn stage(
    seed: u64,
    tracing: bool,
    shape: Option<Shape>,
    story: impl AsyncFnOnce(&Rc<Group>) + 'static,
) -> Tally {
    let (mut run, is_drawn) = (Run::new(seed, tracing), shape.is_none());
    let (world, shape) = (run.world.clone(), shape.unwrap_or_else(|| Shape::draw(&run)));
    Rc::get_mut(&mut run).expect("a new run").kept = shape.kept;
    run.dispatches.set(is_drawn && seed % 2 == 1);
    let _narrator = tracing.then(narrator::listen);
    let (group, mut executor) = (Group::new(run, shape), Executor::new(world.clone()));
    let _teardown = Teardown(group.clone());
    group.start();
    executor.run(STEPS_MAX, async move { story(&group).await }).expect("stuck: work that should have ended");
    world.tally.take()
}

fn simulate(seed: u64, tracing: bool) -> Tally {
    stage(seed, tracing, None, async |group| {
        group.suffer().await;
        group.make_peace_after(faults::AFTERMATH).await;
    })
}
