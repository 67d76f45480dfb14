package fold

// Range gives a node to the call numbers from First up to the next range.
type Range struct {
	First uint32
	Node  *Node
}

// maxChain is how many lone numbers may be tested one after another.
const maxChain = 4

// Dispatch goes to the node of the call's range. The ranges ascend from 0.
// No argument is loaded on the way, so the kernel can cache an allowed call.
func (g Graph) Dispatch(ranges []Range) *Node {
	var merged []Range
	for _, r := range ranges {
		if len(merged) == 0 || merged[len(merged)-1].Node != r.Node {
			merged = append(merged, r)
		}
	}
	return g.search(merged, 1<<32)
}

// search picks among ranges, the last of which stops short of end.
func (g Graph) search(ranges []Range, end uint64) *Node {
	for _, background := range ranges[:min(2, len(ranges))] {
		if n := g.chain(ranges, end, background.Node); n != nil {
			return n
		}
	}
	low, high := ranges[:len(ranges)/2], ranges[len(ranges)/2:]
	pivot := high[0].First
	return g.branch(opAtLeast, operand{offsetNumber, allBits}, pivot, g.search(high, end), g.search(low, uint64(pivot)))
}

// chain handles ranges that are all background but for a few lone numbers, at
// one comparison each where halving needs two. For any others it returns nil.
func (g Graph) chain(ranges []Range, end uint64, background *Node) *Node {
	n, length := background, 0
	for i := len(ranges) - 1; i >= 0; i-- {
		r := ranges[i]
		if r.Node != background {
			length++
			if length > maxChain || uint64(r.First)+1 != end {
				return nil
			}
			n = g.ifWord(offsetNumber, r.First, r.Node, n)
		}
		end = uint64(r.First)
	}
	return n
}
