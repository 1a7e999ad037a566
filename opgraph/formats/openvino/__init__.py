"""Import and export of OpenVINO IR, versions 10 and 11. Users reach it through `load` and `save`.

An IR model is two files. The .xml file holds the graph, and the .bin file beside it holds the bytes of the constants.
This is `y = x + w`, with the dims of most ports left out:

    <net name="example" version="11">
      <layers>
        <layer id="0" name="x" type="Parameter" version="opset1">
          <data shape="?,3" element_type="f32"/>
          <output><port id="0" precision="FP32" names="x"><dim>-1</dim><dim>3</dim></port></output>
        </layer>
        <layer id="1" name="w" type="Const" version="opset1">
          <data shape="3" element_type="f32" offset="0" size="12"/>
          <output><port id="0" precision="FP32"/></output>
        </layer>
        <layer id="2" name="sum" type="Add" version="opset1">
          <data auto_broadcast="numpy"/>
          <input><port id="0"/><port id="1"/></input>
          <output><port id="2" precision="FP32" names="y"/></output>
        </layer>
        <layer id="3" name="y/sink_port_0" type="Result" version="opset1">
          <input><port id="0"/></input>
        </layer>
      </layers>
      <edges>
        <edge from-layer="0" from-port="0" to-layer="2" to-port="0"/>
        <edge from-layer="1" from-port="0" to-layer="2" to-port="1"/>
        <edge from-layer="2" from-port="2" to-layer="3" to-port="0"/>
      </edges>
    </net>

A *layer* is what ONNX calls a node, and its `<data>` element holds the attributes, all as text. Each layer names its
own opset. Inputs, initializers and outputs are layers too: Parameter, Const and Result. A Const gives the offset and
size of its bytes in the .bin file. A *port* is one input or output of a layer, and declares an element type (its
*precision*) and dims. An *edge* joins an output port to an input port. So tensors are not connected by name as in
ONNX, and a tensor may have no name or several. A subgraph is a *body*, and `<rt_info>` elements hold free-form
metadata.

To import, `importer` sorts the layers along the edges and turns each into a few nodes. Where no ONNX op means the same,
the layer gets an op of its own, whose `decompose` gives the meaning in ONNX ops. A layer that is not supported becomes
an `Opaque` node, which is written back as it came.

To export, `exporter` first has the legalizer of `opgraph.conversion` rewrite a copy of the graph until each node
corresponds to one layer (`target` decides which do), and then writes the layers, the edges and the .bin file.

The translation of each kind of layer, in both directions, is in the subpackage `layers`. `attributes` converts between
values and XML text. `sources` has the records of what only IR can express, which let it survive a round trip, and
`model_info` stores in `<rt_info>` what IR cannot express. `version_10` upgrades older files before they are read.
"""

__all__: list[str] = []
