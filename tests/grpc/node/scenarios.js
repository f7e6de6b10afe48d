// The official Node client. Usage: node scenarios.js SCENARIO ENDPOINT

import assert from 'node:assert/strict';
import { Buffer } from 'node:buffer';
import console from 'node:console';
import process from 'node:process';
import { setTimeout as sleep } from 'node:timers/promises';
import { ConsumeResult, LitePushConsumerBuilder, Producer, PushConsumer, SimpleConsumer } from 'rocketmq-client-nodejs';

/** @import { MessageView, TransactionChecker } from 'rocketmq-client-nodejs' */

const [accessKey, accessSecret] = (process.env.APPLICATION_KEYS ?? '').split(':');
const secured = accessKey ? { sessionCredentials: { accessKey, accessSecret }, sslEnabled: true } : {};
const configuration = { endpoints: process.argv[3], namespace: '', ...secured };
const [UNKNOWN, COMMIT] = [0, 1];

/** @type {Record<string, () => Promise<void>>} */
const scenarios = {
  async lite_topics_and_priority() {
    const sender = await producer('Priority');
    // This client takes a priority of 0 for none.
    for (const priority of [1, 9, 2]) await sender.send({ ...message('Priority', `${priority}`), priority });
    const ranked = await receive(await consumer('Priority'), 3);
    assert.deepEqual([bodies(ranked), ranked[0].priority], [['9', '2', '1'], 9]);

    /** @type {string[]} */
    const seen = [];
    /** @param {MessageView} got */
    const consume = got => {
      seen.push(`${got.liteTopic} ${got.body}`);
      return ConsumeResult.SUCCESS;
    };
    const builder = new LitePushConsumerBuilder().setClientConfiguration(configuration).setConsumerGroup('Shared');
    await (await builder.bindTopic('Lite').setMessageListener({ consume }).build()).subscribeLite('room');
    await sender.send({ ...message('Lite', 'unwanted'), liteTopic: 'elsewhere' });
    for (const body of ['first', 'last']) await sender.send({ ...message('Lite', body), liteTopic: 'room' });
    while (seen.length < 2) await sleep(10);
    assert.deepEqual(seen, ['room first', 'room last']);
  },

  async messages_arrive_intact() {
    const [sender, receiver] = [await producer('Normal'), await consumer('Normal', 'Simple', 'wanted')];
    await sender.send({ ...message('Normal', 'filtered out'), tag: 'other' });
    const [body, properties] = ['0123456789'.repeat(100_000), new Map([['colour', 'grün']])];
    const { messageId } = await sender.send({ ...message('Normal', body), tag: 'wanted', keys: ['k1', 'k2'], properties });
    console.log('sent', messageId);
    checkIntact(await receive(receiver, 1), messageId, body, 'wanted');
    await sender.shutdown();
    await receiver.shutdown();
  },

  async a_compressed_remoting_message_arrives_intact() {
    checkIntact(await receive(await consumer('FromRemoting'), 1), '0A0B0C0D', 'squeeze '.repeat(1000), 'old');
  },

  async fifo_messages_arrive_in_order() {
    const [sender, sent] = [await producer('Fifo'), Array.from({ length: 20 }, (_, number) => `${number}`)];
    for (const body of sent) await sender.send(message('Fifo', body));
    assert.deepEqual(bodies(await receive(await consumer('Fifo', 'Ordered'), 20)), sent);
  },

  async a_delayed_message_waits_unless_recalled() {
    const [sender, receiver, due] = [await producer('Delay'), await consumer('Delay'), Date.now() + 4000];
    const receipt = await sender.send({ ...message('Delay', 'recalled'), deliveryTimestamp: new Date(due - 500) });
    assert.equal((await sender.recallMessage('Delay', receipt.recallHandle)).messageId, receipt.messageId);
    await sender.send({ ...message('Delay', 'kept'), deliveryTimestamp: new Date(due) });
    assert.deepEqual(bodies(await receive(receiver, 1)), ['kept']);
    assert.ok(Date.now() >= due);
  },

  async transactions_follow_their_verdicts() {
    const sender = await producer('Transaction', { check: async half => (`${half.body}` === 'orphan' ? COMMIT : UNKNOWN) });
    for (const body of ['rollback', 'commit', 'orphan']) {
      const transaction = sender.beginTransaction();
      await sender.send(message('Transaction', body), transaction);
      if (body === 'commit' || body === 'rollback') await transaction[body]();
    }
    assert.deepEqual(bodies(await receive(await consumer('Transaction'), 2)).sort(), ['commit', 'orphan']);
  },

  async a_message_comes_again_when_its_invisible_time_ends() {
    await (await producer('Normal')).send(message('Normal', 'again'));
    const receiver = await consumer('Normal');
    const [first] = await receiver.receive(1, 3_600_000);
    await receiver.changeInvisibleDuration(first, 1000);
    const [second] = await receive(receiver, 1);
    assert.deepEqual([second.messageId, second.deliveryAttempt], [first.messageId, 2]);
  },

  async a_push_consumer_retries_and_then_gives_up() {
    assert.deepEqual((await push('Normal', 'Retrying')).sort(), ['first', 'last', 'poison', 'poison']);
  },

  async an_ordered_push_consumer_retries_in_place() {
    assert.deepEqual(await push('Fifo', 'Ordered'), ['first', 'poison', 'poison', 'last']);
  },
};

/**
 * Gives what a listener that fails on "poison" has seen, once that is a dead letter.
 * @param {string} topic
 * @param {string} consumerGroup
 */
async function push(topic, consumerGroup) {
  /** @type {string[]} */
  const seen = [];
  /** @param {MessageView} got */
  const consume = got => {
    seen.push(`${got.body}`);
    return `${got.body}` === 'poison' ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
  };
  const subscriptions = new Map([[topic, '*']]);
  await new PushConsumer({ ...configuration, consumerGroup, subscriptions, messageListener: { consume } }).startup();
  const sender = await producer(topic);
  for (const body of ['first', 'poison', 'last']) await sender.send(message(topic, body));
  assert.deepEqual(bodies(await receive(await consumer(`%DLQ%${consumerGroup}`), 1)), ['poison']);
  while (!seen.includes('last')) await sleep(10);
  return seen;
}

/** @param {string} topic @param {TransactionChecker} [checker] */
async function producer(topic, checker) {
  const started = new Producer({ ...configuration, topic, checker });
  await started.startup();
  return started;
}

/** @param {string} topic */
async function consumer(topic, consumerGroup = 'Simple', tags = '*') {
  const started = new SimpleConsumer({ ...configuration, consumerGroup, subscriptions: new Map([[topic, tags]]) });
  await started.startup();
  return started;
}

/** @param {string} topic @param {string} body */
function message(topic, body) {
  return { topic, body: Buffer.from(body), messageGroup: topic === 'Fifo' ? 'order-1' : undefined };
}

/** @param {SimpleConsumer} receiver @param {number} count */
async function receive(receiver, count) {
  const received = [];
  while (received.length < count) {
    for (const got of await receiver.receive(8, 30_000)) {
      await receiver.ack(got);
      received.push(got);
    }
  }
  return received;
}

/** @param {MessageView[]} messages */
function bodies(messages) {
  return messages.map(got => `${got.body}`);
}

/** @param {MessageView[]} received @param {string} id @param {string} body @param {string} tag */
function checkIntact(received, id, body, tag) {
  const [got] = received;
  assert.deepEqual([bodies(received), got.messageId, got.tag, got.keys], [[body], id, tag, ['k1', 'k2']]);
  assert.deepEqual([got.properties, Boolean(got.corrupted)], [new Map([['colour', 'grün']]), false]);
}

await scenarios[process.argv[2]]();
// The clients' timers would keep the process alive.
process.exit(0);
