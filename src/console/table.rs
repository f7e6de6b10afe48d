//! Every route of the API, with what its caller must be allowed. One cannot be added without that.

use futures_util::future::LocalBoxFuture;
use hyper::{Method, StatusCode};
use rmq_guard::access::Action::*;

use super::api::*;
use super::permission::Permission::{self, *};
use super::permission::Target::*;
use super::permission::{MOVE, READ, SEE};
use super::refusal::{Outcome, Refusal};
use super::request::{Fields, Request, decode};

pub(super) struct Route {
    method: Method,
    /// A step in braces stands for a name.
    path: &'static str,
    pub parameters: &'static [&'static str],
    pub permission: Permission,
    pub handler: for<'a> fn(&'a Request<'a>) -> LocalBoxFuture<'a, Outcome>,
}

macro_rules! routes {
    ($($method:ident $path:literal [$($parameter:ident)*] => $permission:expr, $handler:path;)+) => {
        static ROUTES: &[Route] = &[$(Route {
            method: Method::$method,
            path: $path,
            parameters: &[$(stringify!($parameter)),*],
            permission: $permission,
            handler: |request| Box::pin($handler(request)),
        }),+];
    };
}

routes! {
    GET "/session" [] => AnyUser, session::show;
    POST "/session" [] => AnyUser, session::open;
    DELETE "/session" [] => AnyUser, session::close;

    GET "/overview" [] => Has(&[(&[Get], Cluster)]), overview::show;
    GET "/cluster" [] => Has(&[(&[Get], Cluster)]), cluster::show;
    GET "/alerts" [] => Has(&[(&[Get], Cluster)]), alerts::list;
    GET "/audit" [kind user resource before limit] => Has(&[(&[Sub], Trail)]), audit::list;

    GET "/topics" [q show sort offset limit] => Has(&[(&[List], AllTopics)]), topics::list;
    GET "/topics/{topic}" [offset limit] => Has(&[(&[Get, Sub, Pub], Topic)]), topics::show;
    GET "/topics/{topic}/messages" [key queue before limit] => Has(&[(READ, Topic)]), messages::search;
    GET "/topics/{topic}/queues/{queue}/{offset}" [] => Has(&[(READ, Topic)]), messages::at_offset;
    GET "/light-queues" [] => Has(&[(&[Get], Cluster)]), light::count;
    GET "/light-queues/{topic}" [from limit] => Has(&[(READ, Topic)]), light::show;
    GET "/messages/{id}" [] => OnMessage, story::tell;
    GET "/transactions" [topic after limit] => Has(&[(&[Get], Cluster)]), pending::transactions;
    GET "/timers" [topic after limit] => Has(&[(&[Get], Cluster)]), pending::timers;

    GET "/groups" [q sort offset limit] => Has(&[(&[List], AllGroups), (&[Get], Cluster)]), groups::list;
    GET "/groups/{group}" [offset limit] => Has(&[(SEE, Group)]), groups::show;
    GET "/groups/{group}/topics/{topic}" [offset limit] => Has(&[(SEE, Group), (SEE, Topic)]), offsets::show;
    POST "/groups/{group}/topics/{topic}/preview" [] => Has(&[(SEE, Group), (SEE, Topic)]), offsets::preview;
    POST "/groups/{group}/topics/{topic}/reset" [] => Has(&[(MOVE, Group), (MOVE, Topic)]), offsets::reset;

    GET "/dead-letters" [q offset limit] => Has(&[(&[List], AllGroups), (&[Get], Cluster)]), dead_letters::list;
    GET "/groups/{group}/dead-letters" [before limit] => Has(&[(SEE, Group), (READ, DeadLetters)]), dead_letters::show;
    POST "/groups/{group}/dead-letters/redrive" [] => Has(&[(MOVE, Group), (READ, DeadLetters)]), redrive::redrive;
    POST "/groups/{group}/dead-letters/dismiss" [] => Has(&[(MOVE, Group), (READ, DeadLetters)]), redrive::dismiss;

    GET "/mqtt" [] => Has(&[(&[Get], Cluster)]), mqtt::show;
    GET "/mqtt/clients" [prefix limit] => Has(&[(&[Get], Cluster)]), mqtt::clients;
    GET "/mqtt/sessions" [prefix limit] => Has(&[(&[Get], Cluster)]), mqtt::sessions;
    GET "/mqtt/retained" [prefix limit] => Has(&[(&[Get], Cluster)]), mqtt::retained;
    POST "/mqtt/sessions/end" [] => Has(&[(&[Update], Cluster)]), mqtt::end_session;

    GET "/subjects" [q offset limit] => OnUsers(Get), users::list;
    POST "/users/create" [] => OnUsers(Update), users::create;
    POST "/users/update" [] => OnUsers(Update), users::update;
    POST "/users/delete" [] => OnUsers(Update), users::delete;
    POST "/rules/grant" [] => OnUsers(Update), users::grant;
    POST "/rules/revoke" [] => OnUsers(Update), users::revoke;
}

/// With the names in the path.
pub(super) fn find(method: &Method, path: &str) -> Result<(&'static Route, Fields), Refusal> {
    let steps = |route: &Route| route.path.split('/').zip(path.split('/'));
    let fits = |route: &&Route| {
        route.path.split('/').count() == path.split('/').count()
            && steps(route).all(|(wanted, given)| wanted == given || wanted.starts_with('{'))
    };
    let Some(route) = ROUTES.iter().filter(fits).find(|route| route.method == method) else {
        return Err(match &Vec::from_iter(ROUTES.iter().filter(fits).map(|it| it.method.as_str()))[..] {
            [] => Refusal::missing("there is no such route; docs/api.md lists them"),
            methods => Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {}", methods.join(" or "))),
        });
    };
    let names = steps(route).filter(|(wanted, _)| wanted.starts_with('{'));
    Ok((route, names.map(|(name, given)| Ok((name, decode(given)?))).collect::<Result<_, Refusal>>()?))
}

#[test]
fn every_route_declares_a_permission_on_each_thing_that_it_names() {
    for Route { method, path, permission, .. } in ROUTES {
        let needs = if let Has(needs) = permission { *needs } else { &[] };
        let covers = |target| needs.iter().any(|need| need.1 == target);
        assert_eq!(*permission == AnyUser, *path == "/session", "{path}");
        assert_eq!(*permission == OnMessage, path.contains("{id}"), "{path}");
        assert_eq!(
            [covers(Topic), covers(Group)],
            ["{topic}", "{group}"].map(|it| path.contains(it)),
            "{path}"
        );
        assert_ne!(*permission, Has(&[]), "{path}");
        let is_for_change = *permission == OnUsers(Update) || needs.iter().any(|need| need.0[0] == Update);
        let changes = method != Method::GET && *path != "/session" && !path.ends_with("/preview");
        assert_eq!(is_for_change, changes, "{method} {path}");
    }
}

#[test]
fn the_manual_has_just_these_routes_with_their_parameters_and_permissions() {
    let rows = include_str!("../../docs/api.md").lines().filter(|line| line.contains(" /api/v1/"));
    let rows = rows.filter_map(|row| Some(row.strip_prefix("| ")?.rsplit_once(" | ")?.0));
    let row = |Route { method, path, parameters, permission, .. }: &Route| {
        let parameters = String::from_iter(parameters.iter().map(|name| format!("`{name}` ")));
        format!("`{method} /api/v1{path}` | {parameters}| {permission}")
    };
    assert_eq!(Vec::from_iter(rows), Vec::from_iter(ROUTES.iter().map(row)));
}
