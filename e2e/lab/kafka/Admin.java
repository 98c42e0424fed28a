import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.resource.*;

/**
 * Usage: BROKERS. Answers each line of standard input with "ok" or "error WHY", so that one JVM
 * serves a whole test run.
 *
 * <pre>
 * create TOPIC PARTITIONS [K=V]...
 * set TOPIC [K=V]...
 * allow USER TOPIC OPERATION
 * allow-group USER GROUP OPERATION
 * delete-records TOPIC PARTITION BEFORE
 * set-offset TOPIC PARTITION OFFSET GROUP
 * </pre>
 */
public class Admin {
    public static void main(String[] args) {
        try (var client = AdminClient.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
            for (var input = new Scanner(System.in); input.hasNextLine(); ) {
                try {
                    run(client, input.nextLine().split(" "));
                    System.out.println("ok");
                } catch (Exception error) {
                    System.out.println("error " + error.toString().replace('\n', ' '));
                }
            }
        }
    }

    static void run(AdminClient client, String[] words) throws Exception {
        switch (words[0]) {
            case "create" -> {
                var topic = new NewTopic(words[1], Integer.parseInt(words[2]), (short) 3);
                client.createTopics(List.of(topic.configs(settings(words, 3)))).all().get();
            }
            case "set" -> {
                Collection<AlterConfigOp> changes = new ArrayList<>();
                settings(words, 2).forEach((key, value) ->
                        changes.add(new AlterConfigOp(new ConfigEntry(key, value), AlterConfigOp.OpType.SET)));
                var topic = new ConfigResource(ConfigResource.Type.TOPIC, words[1]);
                client.incrementalAlterConfigs(Map.of(topic, changes)).all().get();
            }
            case "allow", "allow-group" -> {
                var type = words[0].equals("allow") ? ResourceType.TOPIC : ResourceType.GROUP;
                var resource = new ResourcePattern(type, words[2], PatternType.LITERAL);
                var operation = AclOperation.fromString(words[3]);
                var entry = new AccessControlEntry("User:" + words[1], "*", operation, AclPermissionType.ALLOW);
                client.createAcls(List.of(new AclBinding(resource, entry))).all().get();
            }
            case "delete-records" -> {
                var before = RecordsToDelete.beforeOffset(Long.parseLong(words[3]));
                client.deleteRecords(Map.of(partition(words), before)).all().get();
            }
            case "set-offset" -> {
                var offset = new OffsetAndMetadata(Long.parseLong(words[3]));
                client.alterConsumerGroupOffsets(words[4], Map.of(partition(words), offset)).all().get();
            }
            default -> throw new IllegalArgumentException("unknown command " + words[0]);
        }
    }

    static TopicPartition partition(String[] words) {
        return new TopicPartition(words[1], Integer.parseInt(words[2]));
    }

    static Map<String, String> settings(String[] words, int from) {
        var settings = new HashMap<String, String>();
        for (String word : Arrays.copyOfRange(words, from, words.length)) {
            String[] pair = word.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        return settings;
    }
}
