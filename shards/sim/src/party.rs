//! Tasks that are paused or ended together, so that one executor can run several processes.

use std::rc::Rc;
use std::task::Waker;

use crate::World;

/// What is done to a party is done to those below it too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Party(usize);

impl Party {
    pub const ROOT: Self = Self(0);
}

#[derive(Default)]
struct State {
    children: Vec<Party>,
    /// Begins its lines in a trace.
    label: Rc<str>,
    on_entry: Option<Rc<dyn Fn()>>,
    tasks: Vec<usize>,
    is_paused: bool,
    has_ended: bool,
    /// Of the tasks that were ready during a pause.
    parked: Vec<Waker>,
}

pub(crate) struct Parties {
    states: Vec<State>,
    /// Of the task that was polled last.
    pub current: Party,
    /// Tasks for the executor to drop.
    pub doomed: Vec<usize>,
}

impl Default for Parties {
    fn default() -> Self {
        Self { states: vec![State::default()], current: Party::ROOT, doomed: Vec::new() }
    }
}

impl Parties {
    pub fn label(&self) -> &str {
        &self.states[self.current.0].label
    }

    pub fn enrol(&mut self, party: Party, task: usize) {
        let state = &mut self.states[party.0];
        if state.has_ended { self.doomed.push(task) } else { state.tasks.push(task) }
    }

    /// False if the task must wait for the end of a pause.
    pub fn enter(&mut self, party: Party, waker: &Waker) -> bool {
        let state = &mut self.states[party.0];
        if state.is_paused {
            state.parked.push(waker.clone());
        } else if let Some(on_entry) = &state.on_entry {
            on_entry();
        }
        self.current = party;
        !state.is_paused
    }

    fn visit(&mut self, party: Party, change: &mut impl FnMut(&mut State)) {
        change(&mut self.states[party.0]);
        self.states[party.0].children.clone().into_iter().for_each(|child| self.visit(child, change));
    }
}

impl World {
    /// It takes its parent's [`World::on_entry`], and adds `name` to its parent's in a trace.
    pub fn party(&self, parent: Party, name: &str) -> Party {
        let states = &mut self.parties.borrow_mut().states;
        let party = Party(states.len());
        let State { children, label, on_entry, is_paused, has_ended, .. } = &mut states[parent.0];
        children.push(party);
        let state = State {
            label: format!("{label}{name} ").into(),
            on_entry: on_entry.clone(),
            is_paused: *is_paused,
            has_ended: *has_ended,
            ..State::default()
        };
        states.push(state);
        party
    }

    /// `hook` runs before each poll of the party's tasks, to set what they find in thread-locals.
    pub fn on_entry(&self, party: Party, hook: impl Fn() + 'static) {
        self.parties.borrow_mut().states[party.0].on_entry = Some(Rc::new(hook));
    }

    /// Time goes on for a paused party, as it does for a stopped process.
    pub fn set_paused(&self, party: Party, is_paused: bool) {
        self.parties.borrow_mut().visit(party, &mut |state| {
            state.is_paused = is_paused;
            state.parked.drain(..).for_each(Waker::wake);
        });
    }

    /// Its tasks are never polled again, and are dropped before any other is.
    pub fn end(&self, party: Party) {
        let (mut doomed, parties) = (Vec::new(), &mut *self.parties.borrow_mut());
        parties.visit(party, &mut |state| {
            (state.has_ended, state.on_entry) = (true, None);
            doomed.append(&mut state.tasks);
        });
        parties.doomed.append(&mut doomed);
    }
}
