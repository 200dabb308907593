package topic

import (
	"cmp"
	"testing"
)

func TestDefaultKeyIsTheEdgeNodeOnlyWhereThereIsOne(t *testing.T) {
	for name, node := range map[string]string{
		"spBv1.0/plant/NBIRTH/edge": "plant/edge", "spBv1.0/plant/DDATA/edge/press": "plant/edge", "spBv1.0/STATE/NCMD/edge": "STATE/edge",
		"spBv1.0/STATE/scada": "", "STATE/scada": "", "spBv1.0": "", "spBv1.0/plant/NDATA/": "", "spBv1.0//NDATA/edge": "",
		"spbv1.0/plant/NDATA/edge": "", "site/spBv1.0/plant/NDATA/edge": "",
	} {
		if got := DefaultKey(name); got != cmp.Or(node, name) {
			t.Errorf("%s has the key %q", name, got)
		}
	}
}
