//! A `plain_acl.yml`.

use rmq_guard::access::{AccountFiles, Action, Authority, Gate, Resource, Settings};

use crate::input::{address, scratch, write_file};

pub fn play(input: &[u8]) -> bool {
    let folder = scratch();
    let path = folder.path().join("plain_acl.yml");
    write_file(&path, input);
    let Ok(files) = AccountFiles::open(&path) else { return false };
    let subjects = files.subjects();
    let settings =
        Settings { authenticates: true, authorizes: true, files: Some(files), ..Settings::default() };
    let (authority, gate) = (Authority::new(&settings, Default::default()), &Gate::new(address()));
    for subject in subjects {
        let name = subject.name.strip_prefix("User:").unwrap();
        let caller = authority.identify_password(gate, name, subject.password.expose()).unwrap();
        let may_change = authority.allow(&caller, Action::Update.on(Resource::Cluster)).is_ok();
        assert_eq!(may_change, subject.is_super);
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let file = "\
globalWhiteRemoteAddresses: ['10.0.0.{1,2}', 10.1.*.*, 10.2.0.1-9, 10.3.0.0/16, '1:2:3:4:5:6:7:*']
accounts:
- accessKey: application
  secretKey: 012345678
  whiteRemoteAddress: 192.0.2.1
  defaultTopicPerm: DENY
  defaultGroupPerm: SUB
  topicPerms: &usual
  - orders=PUB|SUB
  - '%RETRY%g=SUB'
  groupPerms: *usual
- {accessKey: operator, secretKey: \"a\\u00e9\", admin: true}
";
    vec![file.into()]
}
