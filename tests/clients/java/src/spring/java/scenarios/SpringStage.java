package scenarios;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.spring.autoconfigure.RocketMQAutoConfiguration;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.Banner;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** A Spring Boot application of one scenario. Its listeners name the topic and the group by placeholders. */
final class SpringStage implements AutoCloseable {
    static final String TOPIC = "${scenario.topic}";
    static final String GROUP = "${scenario.group}";

    final RocketMQTemplate template;

    private final ConfigurableApplicationContext context;

    SpringStage(Stage stage, Class<?>... beans) {
        this(stage, Map.of(), beans);
    }

    SpringStage(Stage stage, Map<String, Object> properties, Class<?>... beans) {
        SpringApplicationBuilder application = new SpringApplicationBuilder(Starter.class).sources(beans)
            .bannerMode(Banner.Mode.OFF)
            .registerShutdownHook(false)
            .properties(Map.of(
                "scenario.topic", stage.topic,
                "scenario.group", stage.group,
                "rocketmq.name-server", stage.nameServer,
                "rocketmq.producer.group", Stage.unique("producer"),
                "rocketmq.producer.send-message-timeout", Stage.TIMEOUT_MILLIS,
                "rocketmq.producer.retry-times-when-send-failed", 0,
                "rocketmq.producer.retry-times-when-send-async-failed", 0))
            .properties(properties);
        if (stage.application != null) {
            for (String client : List.of("producer", "consumer", "pull-consumer")) {
                application.properties(Map.of(
                    "rocketmq." + client + ".access-key", stage.application[0],
                    "rocketmq." + client + ".secret-key", stage.application[1],
                    "rocketmq." + client + ".tls-enable", true));
            }
        }
        // A start sets up the process's logging, which two cannot do at once.
        synchronized (SpringStage.class) {
            context = application.run();
        }
        template = context.getBean(RocketMQTemplate.class);
    }

    <B> B bean(Class<B> kind) {
        return context.getBean(kind);
    }

    @Override
    public void close() {
        context.close();
    }

    @ImportAutoConfiguration(RocketMQAutoConfiguration.class)
    static class Starter implements BeanPostProcessor {
        @Override
        public Object postProcessBeforeInitialization(Object bean, String name) {
            if (bean instanceof ClientConfig) {
                ((ClientConfig) bean).setHeartbeatBrokerInterval(Stage.HEARTBEAT_MILLIS);
            }
            return bean;
        }
    }

    /** What every listener extends, since its consumer is no bean. */
    static class Listener implements RocketMQPushConsumerLifecycleListener {
        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            // The starter reads this only from a listener's annotation.
            consumer.setUseTLS(System.getenv("SECURED") != null);
            consumer.setHeartbeatBrokerInterval(Stage.HEARTBEAT_MILLIS);
        }
    }
}
