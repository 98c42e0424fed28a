import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Usage: BROKER TOPIC KEY... Sends a record for each key and prints the partition that it went to. */
public class Partitions {
    public static void main(String[] args) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", args[0]);
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            for (String key : Arrays.copyOfRange(args, 2, args.length)) {
                System.out.println(producer.send(new ProducerRecord<>(args[1], key, "")).get().partition());
            }
        }
    }
}
