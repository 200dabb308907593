// OPC UA servers on Eclipse Milo, driven through standard input. peer.go describes the commands.

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.eclipse.milo.opcua.stack.core.types.builtin.unsigned.Unsigned.*;

import java.io.*;
import java.lang.reflect.Array;
import java.net.*;
import java.nio.file.*;
import java.security.*;
import java.security.cert.*;
import java.security.spec.PKCS8EncodedKeySpec;
import java.time.Instant;
import java.util.*;
import java.util.concurrent.*;
import org.eclipse.milo.opcua.sdk.core.Reference;
import org.eclipse.milo.opcua.sdk.server.OpcUaServer;
import org.eclipse.milo.opcua.sdk.server.Session;
import org.eclipse.milo.opcua.sdk.server.api.*;
import org.eclipse.milo.opcua.sdk.server.api.config.*;
import org.eclipse.milo.opcua.sdk.server.identity.*;
import org.eclipse.milo.opcua.sdk.server.nodes.*;
import org.eclipse.milo.opcua.stack.core.*;
import org.eclipse.milo.opcua.stack.core.security.*;
import org.eclipse.milo.opcua.stack.core.types.builtin.*;
import org.eclipse.milo.opcua.stack.core.types.builtin.unsigned.UInteger;
import org.eclipse.milo.opcua.stack.core.types.enumerated.*;
import org.eclipse.milo.opcua.stack.core.types.structured.*;
import org.eclipse.milo.opcua.stack.core.util.validation.CertificateValidationUtil;
import org.eclipse.milo.opcua.stack.server.EndpointConfiguration;
import org.eclipse.milo.opcua.stack.server.security.ServerCertificateValidator;

public class Milo {
    public static void main(String[] unused) throws Exception {
        // The JDK alone lacks the signature of Aes256_Sha256_RsaPss under the name that Milo asks for.
        Security.addProvider(new org.bouncycastle.jce.provider.BouncyCastleProvider());
        var machines = new HashMap<String, Machine>();
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            try {
                var fields = Arrays.stream(line.split(" ", -1)).map(f -> URLDecoder.decode(f.replace("+", "%2B"), UTF_8)).toList();
                String command = fields.get(0), name = fields.get(1), answer = "";
                var arguments = fields.subList(2, fields.size());
                switch (command) {
                    case "new" -> machines.put(name, new Machine(arguments));
                    case "stop" -> machines.remove(name).server.shutdown().get();
                    case "logins" -> answer = String.join(" ", machines.get(name).logins);
                    case "sessions" -> answer = String.join(" ", machines.get(name).server.getSessionManager().getAllSessions().stream()
                        .map(Session::getSecurityConfiguration).map(c -> c.getSecurityPolicy() + "/" + c.getSecurityMode()).toList());
                    case "listen" -> machines.get(name).server.startup().get();
                    default -> machines.get(name).plant.run(command, arguments);
                }
                System.out.println("ok " + answer);
            } catch (Exception e) {
                e.printStackTrace();
                System.out.println("error " + URLEncoder.encode(e.toString(), UTF_8).replace("+", "%20"));
            }
        }
        System.exit(0);
    }

    static X509Certificate certificate(String path) {
        try (var in = new FileInputStream(path)) {
            return (X509Certificate) CertificateFactory.getInstance("X.509").generateCertificate(in);
        } catch (IOException | CertificateException e) {
            return null;
        }
    }

    /** One server, which also judges the certificates of its clients. */
    static class Machine implements ServerCertificateValidator {
        final Map<String, String> options = new HashMap<>();
        final List<String> logins = new CopyOnWriteArrayList<>();
        final OpcUaServer server;
        final Space plant;

        Machine(List<String> pairs) throws Exception {
            pairs.forEach(pair -> options.put(pair.split("=", 2)[0], pair.split("=", 2)[1]));
            var cert = certificate(options.get("cert"));
            var der = Base64.getMimeDecoder().decode(Files.readString(Path.of(options.get("key"))).replaceAll("-----.*-----", ""));
            var keys = new KeyPair(cert.getPublicKey(), KeyFactory.getInstance("RSA").generatePrivate(new PKCS8EncodedKeySpec(der)));
            var config = OpcUaServerConfig.builder()
                .setApplicationUri(options.get("uri")).setProductUri("urn:sluice:test:milo").setApplicationName(LocalizedText.english("Milo"))
                .setCertificateManager(new DefaultCertificateManager(keys, cert)).setCertificateValidator(this)
                .setEndpoints(endpoints(cert)).setIdentityValidator(identities())
                .setMinimumSecureChannelLifetime(uint(1000)).setMaximumSecureChannelLifetime(uint(options.get("lifetime")))
                .setLimits(new OpcUaServerConfigLimits() {
                    // As small as a controller's, so that a client must divide its requests.
                    public UInteger getMaxNodesPerRead() { return uint(100); }
                    public UInteger getMaxNodesPerBrowse() { return uint(10); }
                    public UInteger getMaxMonitoredItemsPerCall() { return uint(100); }
                });
            server = new OpcUaServer(config.build());
            var decoy = options.get("decoy").equals("true") ? new Space(server, "urn:sluice:test:decoy", null) : null;
            plant = new Space(server, "urn:sluice:test:plant", decoy);
        }

        Set<EndpointConfiguration> endpoints(X509Certificate cert) {
            var endpoints = new LinkedHashSet<EndpointConfiguration>();
            for (String endpoint : options.get("endpoints").split(",")) {
                var policy = SecurityPolicy.valueOf(endpoint.split("/")[0]);
                String tokens = (policy == SecurityPolicy.None ? SecurityPolicy.Basic256Sha256 : policy).getUri();
                var builder = EndpointConfiguration.newBuilder()
                    .setBindAddress("127.0.0.1").setBindPort(Integer.parseInt(options.get("port"))).setHostname(options.get("host"))
                    .setCertificate(cert).setSecurityPolicy(policy).setSecurityMode(MessageSecurityMode.valueOf(endpoint.split("/")[1]))
                    .addTokenPolicy(new UserTokenPolicy("user-" + policy, UserTokenType.UserName, null, null, tokens))
                    .addTokenPolicy(new UserTokenPolicy("x509-" + policy, UserTokenType.Certificate, null, null, tokens));
                if (options.get("anonymous").equals("true")) {
                    builder.addTokenPolicy(OpcUaServerConfig.USER_TOKEN_POLICY_ANONYMOUS);
                }
                endpoints.add(builder.build());
            }
            return endpoints;
        }

        @SuppressWarnings({"unchecked", "rawtypes"})
        IdentityValidator<?> identities() {
            var passwords = new UsernameIdentityValidator(true, given -> note("password",
                    given.getUsername().equals(options.get("user")) && given.getPassword().equals(options.get("password")))) {
                protected String authenticateAnonymous(Session session) {
                    return note("anonymous", options.get("anonymous").equals("true")) ? "anonymous" : null;
                }
            };
            var certificates = new X509IdentityValidator(given -> note("certificate", given.equals(certificate(options.get("user_cert")))));
            return (IdentityValidator) (session, token, policy, signature) ->
                (token instanceof X509IdentityToken ? certificates : passwords).validateIdentityToken(session, token, policy, signature);
        }

        boolean note(String login, boolean valid) {
            logins.add(valid ? login : "refused-" + login);
            return valid;
        }

        public void validateCertificateChain(List<X509Certificate> chain) throws UaException {
            CertificateValidationUtil.checkValidity(chain.get(0), true);
            CertificateValidationUtil.checkEndEntityKeyUsage(chain.get(0));
            CertificateValidationUtil.checkEndEntityExtendedKeyUsage(chain.get(0), true);
            String trusted = options.get("client_cert");
            if (!trusted.isEmpty() && !chain.get(0).equals(certificate(trusted))) {
                throw new UaException(StatusCodes.Bad_SecurityChecksFailed);
            }
        }

        public void validateCertificateChain(List<X509Certificate> chain, String uri) throws UaException {
            validateCertificateChain(chain);
            CertificateValidationUtil.checkApplicationUri(chain.get(0), uri);
        }
    }

    /** A namespace. It reports each change as it is made, and so does not sample. */
    static class Space extends ManagedNamespaceWithLifecycle {
        final Map<NodeId, List<DataItem>> items = new HashMap<>();
        final Space decoy;

        Space(OpcUaServer server, String uri, Space decoy) {
            super(server, uri);
            this.decoy = decoy;
            startup();
        }

        synchronized void run(String command, List<String> a) {
            switch (command) {
                case "folder" -> add(a.get(0), new UaFolderNode(getNodeContext(), id(a.get(1)), newQualifiedName(a.get(2)), LocalizedText.english(a.get(2))));
                case "variable" -> variable(a.get(0), a.get(1), a.get(2), a.get(3), a.subList(4, a.size()));
                case "link" -> link(a.get(0), getNodeManager().get(id(a.get(1))));
                case "set" -> {
                    var texts = a.subList(4, a.size());
                    if (!getNodeManager().containsNode(id(a.get(0)))) {
                        variable("", a.get(0), a.get(0), a.get(3), texts);
                    }
                    set(id(a.get(0)), value(a.get(3), texts), Long.parseLong(a.get(1)), Long.parseLong(a.get(2)));
                }
                case "burst" -> {
                    if (!getNodeManager().containsNode(id(a.get(0)))) {
                        variable("", a.get(0), a.get(0), "Int32", List.of("0"));
                    }
                    for (int n = Integer.parseInt(a.get(2)), end = n + Integer.parseInt(a.get(3)); n < end; n++) {
                        set(id(a.get(0)), n, 0, Long.parseLong(a.get(1)) + n);
                    }
                }
                case "churn" -> churn(Integer.parseInt(a.get(0)));
                default -> throw new IllegalArgumentException(command);
            }
        }

        NodeId id(String name) {
            return name.isEmpty() ? Identifiers.ObjectsFolder : newNodeId(name);
        }

        void add(String parent, UaNode node) {
            getNodeManager().addNode(node);
            link(parent, node);
        }

        void link(String parent, UaNode node) {
            node.addReference(new Reference(node.getNodeId(), Identifiers.Organizes, id(parent).expanded(), false));
        }

        void variable(String parent, String name, String browseName, String kind, List<String> texts) {
            var node = new UaVariableNode.UaVariableNodeBuilder(getNodeContext())
                .setNodeId(id(name)).setBrowseName(newQualifiedName(browseName)).setDisplayName(LocalizedText.english(browseName))
                .setDataType(kind.equals("Null") ? Identifiers.BaseDataType : type(kind).getNodeId())
                .setValueRank(rank(kind) == 0 ? -1 : rank(kind)).setTypeDefinition(Identifiers.BaseDataVariableType).build();
            node.setValue(new DataValue(new Variant(value(kind, texts))));
            add(parent, node);
            if (decoy != null) {
                decoy.variable("", name, name, "String", List.of("decoy"));
            }
        }

        synchronized void set(NodeId id, Object value, long status, long ms) {
            var reading = new DataValue(new Variant(value), new StatusCode(status), instant(ms), DateTime.now());
            ((UaVariableNode) getNodeManager().get(id)).setValue(reading);
            items.getOrDefault(id, List.of()).forEach(item -> item.setValue(reading));
        }

        /** Makes the variables p0, p1 and so on, and moves each by a random step every second. */
        void churn(int count) {
            var random = new Random(1);
            var levels = random.doubles(count, 20, 200).toArray();
            for (int i = 0; i < count; i++) {
                variable("", "p" + i, "p" + i, "Float", List.of("0"));
            }
            Executors.newSingleThreadScheduledExecutor().scheduleAtFixedRate(() -> {
                long now = System.currentTimeMillis();
                for (int i = 0; i < count; i++) {
                    levels[i] += random.nextDouble(0.01, 0.5) * (random.nextBoolean() ? 1 : -1);
                    set(id("p" + i), (float) levels[i], 0, now);
                }
            }, 0, 1, TimeUnit.SECONDS);
        }

        public synchronized void onDataItemsCreated(List<DataItem> created) {
            for (var item : created) {
                var id = item.getReadValueId().getNodeId();
                items.computeIfAbsent(id, unused -> new ArrayList<>()).add(item);
                item.setValue(((UaVariableNode) getNodeManager().get(id)).getValue());
            }
        }

        public synchronized void onDataItemsDeleted(List<DataItem> deleted) {
            deleted.forEach(item -> items.get(item.getReadValueId().getNodeId()).remove(item));
        }

        public void onDataItemsModified(List<DataItem> modified) {}

        public void onMonitoringModeChanged(List<MonitoredItem> changed) {}

        static BuiltinDataType type(String kind) {
            return BuiltinDataType.valueOf(kind.replace("[]", ""));
        }

        static int rank(String kind) {
            return kind.split("\\[", -1).length - 1;
        }

        static DateTime instant(long ms) {
            return new DateTime(Instant.ofEpochMilli(ms));
        }

        Object value(String kind, List<String> texts) {
            if (kind.equals("Null")) {
                return null;
            }
            if (rank(kind) == 0) {
                return scalar(type(kind), texts.get(0));
            }
            if (rank(kind) == 2) {
                var rows = Array.newInstance(type(kind).getBackingClass(), 2, 0);
                Array.set(rows, 0, value(type(kind) + "[]", texts.subList(0, texts.size() / 2)));
                Array.set(rows, 1, value(type(kind) + "[]", texts.subList(texts.size() / 2, texts.size())));
                return rows;
            }
            var array = Array.newInstance(type(kind).getBackingClass(), texts.size());
            for (int i = 0; i < texts.size(); i++) {
                Array.set(array, i, scalar(type(kind), texts.get(i)));
            }
            return array;
        }

        Object scalar(BuiltinDataType type, String text) {
            return switch (type) {
                case Boolean -> Boolean.valueOf(text);
                case SByte -> Byte.valueOf(text);
                case Byte -> ubyte(text);
                case Int16 -> Short.valueOf(text);
                case UInt16 -> ushort(text);
                case Int32 -> Integer.valueOf(text);
                case UInt32 -> uint(text);
                case Int64 -> Long.valueOf(text);
                case UInt64 -> ulong(text);
                case Float -> Float.valueOf(text);
                case Double -> Double.valueOf(text);
                case String -> text;
                case DateTime -> instant(Long.parseLong(text));
                case Guid -> UUID.fromString(text);
                case ByteString -> ByteString.of(HexFormat.of().parseHex(text));
                case XmlElement -> new XmlElement(text);
                case NodeId -> NodeId.parse(text);
                case ExpandedNodeId -> NodeId.parse(text).expanded();
                case StatusCode -> new StatusCode(Long.parseLong(text));
                case QualifiedName -> new QualifiedName(Integer.parseInt(text.split(":", 2)[0]), text.split(":", 2)[1]);
                case LocalizedText -> LocalizedText.english(text);
                case ExtensionObject -> ExtensionObject.encode(getServer().getSerializationContext(), new Range(0.0, Double.valueOf(text)));
                default -> throw new IllegalArgumentException(type.name());
            };
        }
    }
}
