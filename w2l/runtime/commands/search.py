from typing import NamedTuple
import numpy as np
UNIT=10
class P:
    bonus=20; filler=20; beam=200; restart=100; K=32; skip=80; hold=13; patience=66; open_hold=30; rival=50; floor=150; least=0; gap=999
class Cand(NamedTuple):
    own:int; frame:int; hist:tuple; origin:tuple; paid:int; state:int
class Search:
    def __init__(s,graph,alphabet):
        s.g=graph; s.a=alphabet
        s.out={}; s.lab=[a.letter for a in graph.arcs]; s.tg=[a.target for a in graph.arcs]
        s.out=[tuple((i,s.lab[i]) for i in graph.leaving(st)) for st in range(len(graph.ends))]
        s.work=0
    def run(s,logits):
        c=np.rint((logits.max(1,keepdims=True)-logits)*UNIT).astype(int)
        sp=s.a.space; s.space=c[:,sp].copy(); s.rawblank=c[:,-1].copy()
        bl=np.minimum(c[:,-1],c[:,sp]); c[:,sp]=10000; c[:,-1]=10000
        best=c.min(1); s.bl=bl
        cr=np.minimum(bl,P.filler); c[:,-1]=np.minimum(bl,P.gap); G=(cr[:,None]-c); cum=(np.cumsum(cr)-cr).tolist()
        G=G.tolist(); active=(best<=P.skip).tolist(); cr=cr.tolist()
        toks={}; top=0; pend=None; res=[]; lab,tg,out,ends=s.lab,s.tg,s.out,s.g.ends; bonus=P.bonus; dirty=False
        def settle():
            nonlocal pend,toks,top
            res.append(pend)
            if pend.own>100:
                toks={k:v for k,v in toks.items() if v[2][0]>pend.frame}; top=max([v[0] for v in toks.values()],default=0)
            pend=None
        for t,g in enumerate(G):
            if active[t]:
                dirty=True
                lift=max(top-P.restart,0); toks[-1]=(lift,None,(t,lift))
                floor=max(top-P.beam,-P.floor); new={}; gb=g[-1]; old=t-P.patience; info=(t,cum[t]); s.work+=len(toks)
                for key,(sc,h,o) in toks.items():
                    if h:
                        if h[2][0]<old: continue
                        if key>=0:
                            l=lab[key]; st=tg[key]; v=sc+g[l]
                            if v>floor and (key not in new or new[key][0]<v): new[key]=(v,h,o)
                        else: l=-1; st=~key
                        v=sc+gb
                        if v>floor and (~st not in new or new[~st][0]<v): new[~st]=(v,h,o)
                    else: l=-1; st=0
                    for arc,k in out[st]:
                        v=sc+bonus+g[k]
                        if v>floor and k!=l and (arc not in new or new[arc][0]<v): new[arc]=(v,(arc,sc,info,h),o)
                if len(new)>P.K: new=dict(sorted(new.items(),key=lambda kv:-kv[1][0])[:P.K])
                toks=new; top=0; cand=None
                for key,(sc,h,o) in new.items():
                    if sc>top: top=sc
                    if key>=0 and ends[tg[key]] is not None and sc-o[1]>P.least and (cand is None or sc-o[1]>cand.own):
                        cand=Cand(sc-o[1],t,h,o,cum[t]+cr[t]-sc,tg[key])
                if cand:
                    if pend and cand.origin[0]>pend.frame: settle()
                    if not pend or cand.own>pend.own: pend=cand
            elif dirty:
                new={}; dirty=False
                for key,v in toks.items():
                    k=~tg[key] if key>=0 else key
                    if k not in new or new[k][0]<v[0]: new[k]=v
                toks=new
            if pend and t-pend.frame>=P.hold:
                for key,(sc,h,o) in toks.items():
                    st=tg[key] if key>=0 else ~key
                    if out[st] and o[0]<=pend.frame and sc-o[1]>=pend.own-P.rival and t-h[2][0]<(P.patience if ends[st] is None else P.open_hold): break
                else: settle()
        if pend: settle()
        return [s.describe(c) for c in res]
    def describe(s,c):
        recs=[]; h=c.hist
        while h: recs.append(h); h=h[3]
        recs.reverse(); paid=[r[2][1]-r[1] for r in recs]+[c.paid]
        words=[]
        for i,r in enumerate(recs):
            a=s.g.arcs[r[0]]
            if a.starts_word: words.append(["",0,r[2][0]])
            words[-1][0]+=s.a.characters[a.letter]; words[-1][1]+=(paid[i+1]-paid[i]+P.bonus)/UNIT
        b,e=c.origin[0],c.frame
        return dict(own=c.own/UNIT,words=words,text=" ".join(w[0] for w in words),slots=s.g.meaning([r[0] for r in recs])[1],b=b,e=e,
            before=s.bl[max(b-40,0):b][::-1]/UNIT,after=s.bl[e+1:e+41]/UNIT,sb=s.space[max(b-40,0):b][::-1]/UNIT,sa=s.space[e+1:e+41]/UNIT)
