package scenarios;

import java.util.List;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.remoting.protocol.body.AclInfo;
import org.apache.rocketmq.remoting.protocol.body.UserInfo;

/** ACL 2.0, through the calls behind mqadmin's commands for it. */
final class Users {
    private static final long WAIT = 30_000;
    private static final String ANN = "User:ann";

    private Users() {
    }

    static void usersAndRulesAreAdministered(Stage stage) throws Exception {
        MQClientAPIImpl api = stage.api();
        api.createUser(stage.broker, UserInfo.of("ann", "first", "Normal"), WAIT);
        api.updateUser(stage.broker, UserInfo.of("ann", null, null, "disable"), WAIT);
        UserInfo ann = api.getUser(stage.broker, "ann", WAIT);
        Check.equal("type and status", "Normal disable", ann.getUserType() + " " + ann.getUserStatus());
        Check.equal("the password is shown", false, "first".equals(ann.getPassword()));
        Check.equal("users found", 1, api.listUser(stage.broker, "ann", WAIT).size());

        api.createAcl(stage.broker,
            AclInfo.of(ANN, List.of("Topic:a", "Group:b*"), List.of("Sub"), null, "Allow"), WAIT);
        api.updateAcl(stage.broker,
            AclInfo.of(ANN, List.of("Topic:a"), List.of("Pub"), List.of("10.0.0.0/8"), "Deny"), WAIT);
        api.deleteAcl(stage.broker, ANN, "Group:b*", WAIT);
        List<AclInfo.PolicyEntryInfo> entries = api.getAcl(stage.broker, ANN, WAIT).getPolicies().get(0).getEntries();
        Check.equal("rules", 1, entries.size());
        Check.equal("the rule", "Deny [Pub] Topic:a [10.0.0.0/8]", show(entries.get(0)));
        Check.equal("subjects found", 1, api.listAcl(stage.broker, "ann", "Topic:a", WAIT).size());

        api.deleteUser(stage.broker, "ann", WAIT);
        Check.equal("the deleted user", true, api.getUser(stage.broker, "ann", WAIT) == null);
        Check.equal("its rules", true, api.getAcl(stage.broker, ANN, WAIT) == null);
    }

    private static String show(AclInfo.PolicyEntryInfo entry) {
        return entry.getDecision() + " " + entry.getActions() + " " + entry.getResource() + " " + entry.getSourceIps();
    }
}
