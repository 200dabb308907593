import java.math.BigInteger;
import java.util.*;
import org.eclipse.tahu.message.SparkplugBPayloadEncoder;
import org.eclipse.tahu.message.model.*;
import org.eclipse.tahu.message.model.Metric.MetricBuilder;
import org.eclipse.tahu.util.*;

/** Prints the messages of one node's life as Tahu encodes them, a line each: "message", the Topic, and the payload in hex. */
public class Tahu {
  record Tag(String name, MetricDataType type, Object born, Object later) {}

  static final BigInteger MAX = new BigInteger("18446744073709551615");
  static long seq;

  static Metric metric(String name, MetricDataType type, Object value) throws Exception {
    return new MetricBuilder(name, type, value).timestamp(null).createMetric();
  }

  static DataSet dataSet(byte n, String s) throws Exception {
    return new DataSet.DataSetBuilder(2).addColumnNames(List.of("n", "s")).addTypes(List.of(DataSetDataType.Int8, DataSetDataType.String))
        .addRow(new Row(List.of(new Value<>(DataSetDataType.Int8, n), new Value<>(DataSetDataType.String, s)))).createDataSet();
  }

  static Template motor(boolean definition, short rpm) throws Exception {
    return new Template.TemplateBuilder().definition(definition).templateRef(definition ? null : "Motor")
        .addMetric(metric("rpm", MetricDataType.Int16, rpm)).createTemplate();
  }

  static SparkplugBPayload payload(long ms, List<Metric> metrics) {
    metrics.forEach(m -> m.setTimestamp(null));
    return new SparkplugBPayload.SparkplugBPayloadBuilder(seq++).setTimestamp(new Date(ms)).addMetrics(metrics).createPayload();
  }

  static void print(String topic, SparkplugBPayload payload, boolean stripTypes) throws Exception {
    System.out.println("message spBv1.0/hall/" + topic + " " + HexFormat.of().formatHex(new SparkplugBPayloadEncoder().getBytes(payload, stripTypes)));
  }

  public static void main(String[] args) throws Exception {
    List<Tag> tags = List.of(
        new Tag("int8", MetricDataType.Int8, (byte) 127, (byte) -128),
        new Tag("int16", MetricDataType.Int16, (short) 32767, (short) -32768),
        new Tag("int32", MetricDataType.Int32, Integer.MAX_VALUE, Integer.MIN_VALUE),
        new Tag("int64", MetricDataType.Int64, Long.MAX_VALUE, Long.MIN_VALUE),
        new Tag("uint8", MetricDataType.UInt8, (short) 0, (short) 255),
        new Tag("uint16", MetricDataType.UInt16, 0, 65535),
        new Tag("uint32", MetricDataType.UInt32, 0L, 4294967295L),
        new Tag("uint64", MetricDataType.UInt64, BigInteger.ZERO, MAX),
        new Tag("float", MetricDataType.Float, 0.1f, -71.5f),
        new Tag("double", MetricDataType.Double, 0.1, -1e300),
        new Tag("boolean", MetricDataType.Boolean, true, false),
        new Tag("Line/string", MetricDataType.String, "", "M\u00fcller"),
        new Tag("text", MetricDataType.Text, "a", "b\n"),
        new Tag("uuid", MetricDataType.UUID, "0-1", "0-2"),
        new Tag("datetime", MetricDataType.DateTime, new Date(1000), new Date(1798900000000L)),
        new Tag("bytes", MetricDataType.Bytes, new byte[] {0}, new byte[] {0, -1}),
        new Tag("file", MetricDataType.File, new File("f", new byte[] {97}), new File("f", new byte[] {97, 98, 99})),
        new Tag("int8s", MetricDataType.Int8Array, new Byte[] {1}, new Byte[] {-128, 127}),
        new Tag("int16s", MetricDataType.Int16Array, new Short[] {1}, new Short[] {-32768, 2}),
        new Tag("int32s", MetricDataType.Int32Array, new Integer[] {1}, new Integer[] {Integer.MIN_VALUE, 2}),
        new Tag("int64s", MetricDataType.Int64Array, new Long[] {1L}, new Long[] {Long.MIN_VALUE, 2L}),
        new Tag("uint8s", MetricDataType.UInt8Array, new Short[] {1}, new Short[] {255, 2}),
        new Tag("uint16s", MetricDataType.UInt16Array, new Integer[] {1}, new Integer[] {65535, 2}),
        new Tag("uint32s", MetricDataType.UInt32Array, new Long[] {1L}, new Long[] {4294967295L, 2L}),
        new Tag("uint64s", MetricDataType.UInt64Array, new BigInteger[] {BigInteger.ONE}, new BigInteger[] {MAX, BigInteger.TWO}),
        new Tag("floats", MetricDataType.FloatArray, new Float[] {1f}, new Float[] {0.1f, -2f}),
        new Tag("doubles", MetricDataType.DoubleArray, new Double[] {1.0}, new Double[] {0.1, -2.0}),
        new Tag("booleans", MetricDataType.BooleanArray, new Boolean[] {true}, new Boolean[] {false, true, true, false, false, false, false, false, true}),
        new Tag("strings", MetricDataType.StringArray, new String[] {"a"}, new String[] {"b", "", "\u00fc"}),
        new Tag("datetimes", MetricDataType.DateTimeArray, new Date[] {new Date(1000)}, new Date[] {new Date(1798900000000L), new Date(2000)}),
        new Tag("null", MetricDataType.Int32, 1, null),
        new Tag("dataset", MetricDataType.DataSet, dataSet((byte) 1, "x"), dataSet((byte) -1, "y")),
        new Tag("motor", MetricDataType.Template, motor(false, (short) 1), motor(false, (short) -900)),
        new Tag("stale", MetricDataType.Int32, 1, 2));
    List<Metric> born = new ArrayList<>(), later = new ArrayList<>();
    long alias = 0;
    for (Tag tag : tags) {
      born.add(new MetricBuilder(tag.name, tag.type, tag.born).alias(++alias).createMetric());
      later.add(new MetricBuilder(alias, tag.type, tag.later).createMetric());
    }
    PropertySet stale = new PropertySet();
    stale.setProperty("Quality", new PropertyValue<>(PropertyDataType.Int32, 500));
    later.get(later.size() - 1).setProperties(stale);

    Metric bdSeq = metric("bdSeq", MetricDataType.Int64, 3L);
    Metric uptime = new MetricBuilder("uptime", MetricDataType.Int32, 1).alias(0L).createMetric();
    SparkplugBPayload birth = payload(1000, List.of(bdSeq, uptime, metric("Motor", MetricDataType.Template, motor(true, (short) 0))));
    print("NBIRTH/edge", PayloadUtil.compress(birth, false), false);
    print("DBIRTH/edge/press", payload(1000, born), false);
    print("DDATA/edge/press", payload(2000, later), true);
    SparkplugBPayload data = payload(2000, List.of(new MetricBuilder(0L, MetricDataType.Int32, -2).createMetric()));
    print("NDATA/edge", PayloadUtil.compress(data, CompressionAlgorithm.GZIP, true), false);
    print("NDEATH/edge", new SparkplugBPayload.SparkplugBPayloadBuilder().addMetric(bdSeq).createPayload(), false);
  }
}
