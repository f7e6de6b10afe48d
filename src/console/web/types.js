// The answers of docs/api.md, as far as the console reads them. Only the type checker loads this file.

/**
 * @template T
 * @typedef {{total: number, items: T[]}} Page
 */

/**
 * @template T
 * @typedef {{next: string | null, items: T[]}} Run
 */

/**
 * @typedef {{user: string | null, isSuper: boolean, authenticates: boolean, authorizes: boolean, cluster: string,
 *   broker: string, version: string}} Session
 * @typedef {{messages: number, bytes: number}} Amount
 * @typedef {{shard: number, core: number, queues: number, segments: number, appended: number, bytesWritten: number,
 *   readFromMemory: number, readFromDisk: number, unsyncedBytes: number, oldestStoredMs: number | null,
 *   disk: {usedBytes: number, freeBytes: number} | null, refusal: string | null, isDamaged: boolean}} Shard
 * @typedef {{id: number, address: string, isInSync: boolean, lagBytes: number}} Follower
 * @typedef {{timeMs: number, role: string, isLinked: boolean | null, followers: Follower[], topics: number,
 *   groups: number, alerts: number, sent: Amount, consumed: Amount, latencyBoundsUs: number[], sendLatency: number[],
 *   syncLatency: number[], cores: {cpu: number, busyUs: number}[], shards: Shard[]}} Overview
 * @typedef {{nameServers: {address: string, fault: string | null}[], brokers: {cluster: string, name: string,
 *   id: number, address: string, isMaster: boolean, isThis: boolean}[]}} Cluster
 * @typedef {{isEnabled: boolean, firing: {rule: string, subject: string, text: string, forMs: number}[],
 *   rules: {rule: string, firing: number, fired: number}[]}} Alerts
 * @typedef {{id: string, timeMs: number, kind: string, action: string, outcome: string, count: number, user?: string,
 *   begun?: string, claimed?: string, address?: string, resource?: string, group?: string, detail?: string}} AuditRecord
 */

/**
 * @typedef {{name: string, kind: string, messageType: string | null, readQueues: number, writeQueues: number,
 *   isReadable: boolean, isWritable: boolean, isSensitive: boolean, retentionMs: number | null, stored: number,
 *   isCompacted: boolean, keepsBatches: boolean,
 *   sendsPerSecond: number, bytesPerSecond: number, logicalQueues: number | null}} Topic
 * @typedef {{id: number, isLed: boolean, history: {broker: string, queue: number, start: number | null}[]}} Logical
 * @typedef {Page<{queue: number, shard: number, first: number, end: number, firstStoredMs: number | null,
 *   lastStoredMs: number | null, logical: Logical | null}> & {topic: Topic, attributes: Record<string, string>,
 *   readers: {group: string, consumers: number, lag: number, lagMs: number}[] | null}} TopicDetail
 * @typedef {{name: string, consumers: number, topics: number, lag: number, lagMs: number, consumedPerSecond: number,
 *   findings: string[]}} Group
 * @typedef {Page<Group> & {troubled: number, lag: number}} Groups
 * @typedef {{kind: string, text: string, topic: string | null, queue: number | null, offset: number | null}} Finding
 * @typedef {Page<{topic: string, exists: boolean, filter: string | null, lag: number, lagMs: number,
 *   inFlight: number}> & {group: Group, findings: Finding[], isBroadcasting: boolean, retriesMax: number,
 *   deadLetters: number, consumers: {clientId: string, address: string, language: string,
 *   heardMs: number | null}[], lite: Lite | null}} GroupDetail
 * @typedef {{parent: string, model: string, problem: string | null, lag: number, topicCount: number,
 *   topics: {liteTopic: string, subscribers: number, lag: number, inFlight: number, oldestMs: number | null}[],
 *   clientCount: number, clients: {clientId: string, liteTopics: number}[]}} Lite
 * @typedef {Page<{queue: number, first: number, end: number, offset: number, lag: number, lagMs: number,
 *   inFlight: number, lockedBy: string | null}>} Offsets
 * @typedef {{replayed: number, skipped: number, consumers: number, queues: {queue: number, first: number,
 *   end: number, from: number, to: number}[]}} Plan
 */

/**
 * @typedef {{id: string, uniqueId: string | null, topic: string, originTopic: string | null, queue: number,
 *   offset: number | null, shard: number, state: string, dueMs: number | null, checks: number | null,
 *   producerGroup: string | null, storedMs: number, tag: string | null, keys: string[], failures: number,
 *   bodyBytes: number, preview: string | null}} Message
 * @typedef {{kind: string, timeMs: number, id?: string, host?: string, topic?: string, queue?: number,
 *   offset?: number, group?: string | null, failures?: number, checks?: number | null}} Happening
 * @typedef {{group: string, state: string, isOnline: boolean, filteredOutBy: string | null, ahead?: number,
 *   hiddenUntilMs?: number, failures?: number}} Reception
 * @typedef {{text: string | null, base64: string | null, bytes: number, isCut: boolean, isInflated: boolean}} Body
 * @typedef {{message: Message, properties: Record<string, string>, body: Body, events: Happening[],
 *   groups: Reception[], isComplete: boolean}} Story
 * @typedef {Run<Message & {isWaiting: boolean}> & {stored: number, waiting: number,
 *   readsRetries: boolean | null}} Letters
 * @typedef {{resource: string, actions: string[], sources: string[], denies: boolean, isDefault: boolean}} Rule
 * @typedef {{subject: string, isSuper: boolean, isDisabled: boolean, ruleCount: number, rules: Rule[]}} Subject
 */

export {};
